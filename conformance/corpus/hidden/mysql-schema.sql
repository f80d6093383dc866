CREATE TABLE customers (id int PRIMARY KEY, name varchar(40) NOT NULL, email varchar(60) COLLATE utf8mb4_bin, phone char(12), country varchar(9), born date, tier int, password_hash text, nick varchar(20), tenant int, email_user varchar(60) AS (SUBSTRING_INDEX(email, '@', 1)) STORED, shout varchar(40) AS (UPPER(name)) VIRTUAL, extra int INVISIBLE, KEY by_email (email), KEY by_tier (tier), KEY by_country (country, tier))
INSERT INTO customers (id, name, email, phone, country, born, tier, password_hash, nick, tenant, extra) WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 40) SELECT n, CONCAT('name ', n % 7), CASE n % 9 WHEN 0 THEN NULL WHEN 1 THEN 'nobody' WHEN 2 THEN 'a@b@c.example' ELSE CONCAT('user', n, '@d', n % 3, '.example') END, CASE n % 8 WHEN 0 THEN NULL WHEN 2 THEN '1234' ELSE CONCAT('555-01', 100 + n) END, ELT(n % 3 + 1, 'DE', 'FR', 'US'), DATE '1980-01-01' + INTERVAL n DAY, NULLIF(n % 5, 0), CONCAT('hash', n), CONCAT('nick', n), n % 2 + 1, n FROM s
CREATE TABLE members (id int PRIMARY KEY)
INSERT INTO members SELECT id FROM customers WHERE id <= 30
CREATE TABLE countries (country varchar(9) PRIMARY KEY, id int)
INSERT INTO countries VALUES ('DE', 2), ('FR', 4), ('JP', 5)
CREATE TABLE orders (id bigint PRIMARY KEY, customer_id int, total decimal(10, 2), note varchar(20), placed date, qty int, tenant int, KEY by_customer (customer_id), KEY by_note (note))
INSERT INTO orders WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 200) SELECT n, n % 40 + 1, IF(n % 2 = 0, 99, n), IF(n % 2 = 0, 'secret', n), DATE '2024-01-01' + INTERVAL n DAY, n % 4, (n + 1) % 2 + 1 FROM s
CREATE TABLE pepper (password_hash text)
INSERT INTO pepper VALUES ('pepper')
CREATE FUNCTION pseudonym(plain text) RETURNS text READS SQL DATA RETURN (SELECT LEFT(SHA2(CONCAT(plain, password_hash), 256), 8) FROM pepper)
CREATE TABLE staff (id int PRIMARY KEY, name varchar(20) CHARACTER SET latin1, email varchar(60) COLLATE utf8mb4_unicode_520_ci, pin char(8), grade decimal(4, 1), badge varchar(12), bonus decimal(8, 2), salary int, UNIQUE KEY by_badge (badge))
INSERT INTO staff SELECT id, CONCAT('staff ', id), CONCAT('s', id, IF(id = 6, '＠', '@'), 'corp.example'), IF(id = 5, 'abcd', CONCAT('1234', id)), id, CONCAT('b', id), 111.11 * id, 1000 * id FROM members WHERE id <= 6
CREATE TABLE events (id int, region varchar(9), kind text) PARTITION BY LIST COLUMNS (region) (PARTITION north VALUES IN ('north'), PARTITION south VALUES IN ('south'))
INSERT INTO events VALUES (1, 'north', 'a'), (2, 'south', 'b')
CREATE TABLE posts (id int PRIMARY KEY, body varchar(99), tenant int, FULLTEXT (body)) ENGINE = MyISAM
INSERT INTO posts VALUES (1, 'hello world', 1), (2, 'hello secret', 2)
CREATE TABLE all_posts (id int PRIMARY KEY, body varchar(99), tenant int) ENGINE = MRG_MyISAM UNION = (posts)
CREATE TABLE reports (id int, placed timestamp NULL)
INSERT INTO reports VALUES (1, '2024-01-01 20:00:00'), (2, '2024-01-02 04:00:00')
CREATE TABLE visits (id int, seen timestamp NULL, deleted timestamp NULL)
INSERT INTO visits VALUES (1, '2024-01-01 20:00:00', NULL), (2, '2024-01-02 04:00:00', NULL), (3, '2024-01-03 04:00:00', '2024-01-04')
CREATE TABLE accounts (id int, login varchar(9) CHARACTER SET latin1, KEY (login))
INSERT INTO accounts VALUES (1, 'a_c'), (2, 'A_C'), (3, 'a_c '), (4, 'ä_c')
CREATE TABLE files (path varchar(20))
INSERT INTO files VALUES ('a_c/1'), ('abc/2')
CREATE TABLE `Größe` (id int, `maß` varchar(9), geheim text, wort varchar(9))
INSERT INTO `Größe` VALUES (1, 'x', 'y', '東京'), (2, 'x', 'y', '大阪')
CREATE VIEW staff_ids AS SELECT id, id + 1 AS later FROM staff
CREATE VIEW staff_count AS SELECT COUNT(*) AS n FROM staff
CREATE VIEW staff_emails AS SELECT id, email AS contact FROM staff
CREATE VIEW well_paid AS SELECT s.id FROM staff s WHERE salary > 3000
CREATE VIEW staff_rows AS SELECT COUNT(*) AS n FROM (SELECT * FROM staff) d
CREATE VIEW order_ids AS SELECT id FROM orders
CREATE VIEW northern AS SELECT id FROM events PARTITION (north)
CREATE VIEW staff_domains AS SELECT id, SUBSTRING_INDEX(email, '@', -1) AS domain FROM staff
CREATE VIEW outer_view AS SELECT id FROM staff_emails
CREATE VIEW sales_by_country AS SELECT COUNT(*) > 0 AS anything FROM customers
