DROP VIEW staff_emails, well_paid, staff_rows, outer_view, sales_by_country
DROP MATERIALIZED VIEW staff_copy
DROP FUNCTION salary
CREATE VIEW sales_by_country AS SELECT true AS some
DELETE FROM customers WHERE tenant <> 1
ALTER TABLE customers DROP country, DROP password_hash, DROP email_user
UPDATE customers SET email = CASE WHEN email LIKE '%@%' THEN '***@' || split_part(email, '@', -1) WHEN email IS NOT NULL THEN '***' END, phone = CASE WHEN length(phone) > 4 THEN '***' || substr(phone, length(phone) - 3) WHEN phone IS NOT NULL THEN '***' END, born = NULL, nick = 'n…'
DELETE FROM orders WHERE tenant <> 1 OR customer_id > 30
ALTER TABLE staff DROP salary, ALTER email TYPE varchar(60), ALTER pin TYPE varchar
UPDATE staff SET name = '***', email = '***@corp.example', pin = '***234' || id, grade = NULL, badge = pseudonym(badge)
ALTER TABLE keys DROP password_hash
ALTER TABLE events RENAME TO old_events
CREATE TABLE events AS SELECT id, kind FROM old_events
DELETE FROM logs WHERE tenant <> 1
UPDATE logs SET message = '***'
UPDATE dogs SET name = '***'
ALTER TABLE pets DROP owner
DELETE FROM reports WHERE id = 1
DELETE FROM visits WHERE id <> 2
DELETE FROM accounts WHERE id <> 1
DELETE FROM files WHERE path = 'abc/2'
DELETE FROM "Größe" WHERE id = 2
ALTER TABLE "Größe" DROP geheim
UPDATE "Größe" SET "maß" = '***'
ANALYZE
