DELETE FROM customers WHERE tenant <> 1 AND id % 4 = 1
UPDATE customers SET name = 'hidden', tier = 77 WHERE tenant <> 1
UPDATE customers SET email = CONCAT('zz', email), phone = IF(phone = '1234', '9', CONCAT('9', RIGHT(phone, 4))), country = 'JP', born = born - INTERVAL id YEAR, password_hash = 'other', nick = 'nobody'
DELETE FROM orders WHERE tenant <> 1 AND id % 4 = 0
UPDATE orders SET total = 7, note = 'other', qty = 9 WHERE tenant <> 1 OR customer_id > 30
UPDATE staff SET name = 'other', email = CONCAT('zz', email), pin = IF(id = 5, 'xy', CONCAT('99', pin)), grade = 9 - grade, bonus = bonus - 5, salary = 7000 - salary
UPDATE events SET region = IF(id = 1, 'south', 'north')
UPDATE posts SET body = 'other words' WHERE id = 2
DELETE FROM reports WHERE id = 1
DELETE FROM visits WHERE id <> 2
DELETE FROM accounts WHERE id <> 1
DELETE FROM files WHERE path = 'abc/2'
DELETE FROM `Größe` WHERE id = 2
UPDATE `Größe` SET `maß` = 'z', geheim = 'z'
