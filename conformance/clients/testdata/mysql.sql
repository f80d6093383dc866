CREATE TABLE customers (
  id int AUTO_INCREMENT PRIMARY KEY, name varchar(100) NOT NULL UNIQUE COMMENT 'As on the invoice', country char(2) DEFAULT 'DE'
) COMMENT 'People who buy';
CREATE TABLE orders (
  id int PRIMARY KEY, customer_id int, total decimal(10, 2) CHECK (total >= 0), placed_at datetime,
  FOREIGN KEY (customer_id) REFERENCES customers (id), INDEX orders_by_day (placed_at)
);
CREATE TABLE readings (id int PRIMARY KEY, label text);
CREATE TABLE secrets (id int PRIMARY KEY, token text);
CREATE TABLE samples (
  id int PRIMARY KEY, flag boolean, big bigint unsigned, exact decimal(30, 10), ratio double, body text, raw blob, day date,
  at datetime(3), span time, doc json, bits bit(9), born year, mood enum('calm', 'keen'), tags set('a', 'b')
);
CREATE VIEW big_orders AS SELECT * FROM orders WHERE total > 200;
CREATE FUNCTION net(gross decimal(10, 2)) RETURNS decimal(10, 2) DETERMINISTIC RETURN gross / 1.19;
CREATE PROCEDURE clear_orders(IN before_id int) DELETE FROM orders WHERE id < before_id;
CREATE TRIGGER on_order BEFORE UPDATE ON orders FOR EACH ROW SET NEW.total = NEW.total;

INSERT INTO readings WITH RECURSIVE s (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < 900) SELECT i, CONCAT('reading ', i) FROM s;
INSERT INTO customers SELECT id, CONCAT('name', id), ELT(id % 3 + 1, 'DE', 'US', 'FR') FROM readings WHERE id <= 10;
INSERT INTO orders SELECT id, id % 10 + 1, id * 10.5, TIMESTAMP '2024-01-01 00:00:00' + INTERVAL id DAY FROM readings WHERE id <= 30;
INSERT INTO secrets VALUES (1, 'tok-1');
INSERT INTO samples VALUES (
  1, true, 18446744073709551615, 12345678901234567890.0123456789, 0.1, 'Zoë''s \\ "q" \t 😀', x'00ff275c0a', '2024-02-29',
  '2024-02-29 12:34:56.789', '12:03:04', '{"a": [1, null]}', b'100000001', 1999, 'keen', 'a,b'
);
INSERT INTO samples (id) VALUES (2);
-- Estimates and plans must not change between the two runs of a client.
ANALYZE TABLE customers, orders, readings, secrets, samples;

CREATE USER reader IDENTIFIED BY 'reader-password';
-- Reflection runs SHOW CREATE TABLE on every table that the login can see, so the denied one has no grant.
GRANT SELECT ON customers TO reader;
GRANT SELECT ON readings TO reader;
GRANT SELECT ON samples TO reader;
GRANT SELECT, SHOW VIEW ON big_orders TO reader;
-- TRIGGER and EXECUTE are what makes triggers and routines show in the catalog.
GRANT SELECT, TRIGGER ON orders TO reader;
GRANT EXECUTE ON shop.* TO reader;
