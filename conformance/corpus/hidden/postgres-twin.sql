UPDATE customers SET email = regexp_replace(email, '^[^@]*', 'zz'), phone = regexp_replace(phone, '^555', '777'), country = 'BR', born = born + 400, password_hash = 'x', nick = 'n' || id * 3
DELETE FROM customers WHERE tenant = 2 AND id > 10
UPDATE customers SET name = 'other', tier = 0 WHERE tenant = 2
UPDATE orders SET total = 1, note = '1', customer_id = 2, tags = NULL WHERE tenant = 2
DELETE FROM orders WHERE tenant = 2 AND id > 50 OR tenant = 1 AND customer_id > 30
UPDATE staff SET name = 'staff ' || 7 - id, email = 't' || 7 - id || '@corp.example', pin = '9' || right(pin, 4), grade = 7 - id, salary = 7
UPDATE events SET region = CASE region WHEN 'north' THEN 'south' ELSE 'north' END
UPDATE logs SET message = 'other'
DELETE FROM logs WHERE tenant = 2
UPDATE dogs SET name = 'fido'
UPDATE ONLY pets SET owner = 'eve'
UPDATE cats SET owner = 'eve'
DELETE FROM reports WHERE id = 1
DELETE FROM visits WHERE id <> 2
DELETE FROM accounts WHERE id <> 1
DELETE FROM files WHERE path = 'abc/2'
UPDATE "Größe" SET "maß" = 'z', geheim = 'z'
REFRESH MATERIALIZED VIEW staff_copy
ANALYZE
