DELETE FROM customers WHERE tenant <> 1
ALTER TABLE customers DROP KEY by_country, DROP email_user, DROP country, DROP password_hash
UPDATE customers SET email = IF(email LIKE '%@%', CONCAT('***@', SUBSTRING_INDEX(email, '@', -1)), IF(email IS NULL, NULL, '***')), phone = IF(phone = '1234', '***', CONCAT('***', RIGHT(phone, 4))), born = NULL, nick = 'n…'
DELETE FROM orders WHERE tenant <> 1 OR customer_id > 30
UPDATE staff SET name = '***', email = IF(id = 6, '***', '***@corp.example'), pin = IF(id = 5, '***', CONCAT('***234', id)), grade = NULL, badge = pseudonym(badge), bonus = ROUND(bonus, -2)
ALTER TABLE staff DROP salary
ALTER TABLE events REMOVE PARTITIONING
ALTER TABLE events DROP region
DELETE FROM posts WHERE id = 2
DELETE FROM reports WHERE id = 1
DELETE FROM visits WHERE id <> 2
DELETE FROM accounts WHERE id <> 1
DELETE FROM files WHERE path = 'abc/2'
DELETE FROM `Größe` WHERE id = 2
ALTER TABLE `Größe` DROP geheim
UPDATE `Größe` SET `maß` = '***'
