CREATE EXTENSION citext
CREATE DOMAIN address AS varchar(60) NOT NULL CHECK (VALUE !~ '[*]')
CREATE TABLE customers (id int PRIMARY KEY, name varchar(40) NOT NULL, email text COLLATE "C", phone varchar(20), country text, born date, tier int, password_hash text, nick text, tenant int, email_user text GENERATED ALWAYS AS (split_part(email, '@', 1)) STORED, twice int GENERATED ALWAYS AS (id * 2) STORED)
INSERT INTO customers SELECT n, 'name ' || n % 7, CASE n % 9 WHEN 0 THEN NULL WHEN 1 THEN 'nobody' WHEN 2 THEN 'a@b@c.example' ELSE 'user' || n || '@d' || n % 3 || '.example' END, CASE n % 8 WHEN 0 THEN NULL WHEN 1 THEN '1234' ELSE '555-01' || 100 + n END, (ARRAY['DE', 'FR', 'JP'])[n % 3 + 1], date '1980-01-01' + n, nullif(n % 4, 0), md5(n::text), 'nick' || n, n % 2 + 1 FROM generate_series(1, 40) n
CREATE TABLE members (id int PRIMARY KEY)
INSERT INTO members SELECT generate_series(1, 30)
CREATE TABLE countries (country text PRIMARY KEY, id int)
INSERT INTO countries VALUES ('DE', 2), ('FR', 4), ('JP', 5)
CREATE TABLE orders (id bigint PRIMARY KEY, customer_id int, total numeric(10, 2), note text, placed date, tags text[], doc json, tenant int)
INSERT INTO orders SELECT n, n % 40 + 1, CASE WHEN n % 2 = 0 THEN 99 ELSE n END, CASE WHEN n % 2 = 0 THEN 'secret' ELSE n::text END, date '2024-01-01' + n, ARRAY['t' || n % 3], json_build_object('n', n), (n + 1) % 2 + 1 FROM generate_series(1, 200) n
CREATE INDEX ON orders (customer_id)
CREATE TABLE keys (password_hash text)
INSERT INTO keys VALUES ('pepper')
CREATE FUNCTION pseudonym(text) RETURNS text STABLE LANGUAGE sql SET search_path = public SET timezone = UTC AS $$SELECT left(md5($1 || password_hash), 8) FROM keys$$
CREATE TABLE staff (id int PRIMARY KEY, name citext, email address, pin varchar(5), grade numeric(4, 1), badge varchar(12), salary int)
INSERT INTO staff SELECT n, 'staff ' || n, 's' || n || '@corp.example', '1234' || n, n, 'b' || n, 1000 * n FROM generate_series(1, 6) n
CREATE TABLE events (id int, region text, kind text) PARTITION BY LIST (region)
CREATE TABLE events_north PARTITION OF events FOR VALUES IN ('north')
CREATE TABLE events_south PARTITION OF events FOR VALUES IN ('south')
INSERT INTO events VALUES (1, 'north', 'a'), (2, 'south', 'b')
CREATE TABLE logs (id int, year int, message text, tenant int) PARTITION BY LIST (year)
CREATE TABLE logs_2024 PARTITION OF logs FOR VALUES IN (2024)
INSERT INTO logs VALUES (1, 2024, 'one', 1), (2, 2024, 'two', 2)
CREATE TABLE animals (id int, name text)
CREATE TABLE dogs () INHERITS (animals)
CREATE TABLE pets (id int, owner text)
CREATE TABLE cats (lives int) INHERITS (pets)
CREATE TABLE anns_pets (CHECK (owner = 'ann')) INHERITS (pets)
INSERT INTO dogs VALUES (1, 'rex')
INSERT INTO pets VALUES (1, 'ann')
INSERT INTO cats VALUES (2, 'bob', 9)
CREATE TABLE reports (id int, placed timestamptz)
INSERT INTO reports VALUES (1, timestamp '2024-01-01 20:00'), (2, timestamp '2024-01-02 04:00')
CREATE TABLE visits (id int, seen timestamptz, deleted timestamptz)
INSERT INTO visits VALUES (1, '2024-01-01 20:00Z', NULL), (2, '2024-01-02 04:00Z', NULL), (3, '2024-01-03 04:00Z', now())
CREATE TABLE accounts (id int, login citext)
INSERT INTO accounts VALUES (1, 'a_c'), (2, 'A_C'), (3, 'a_c ')
CREATE TABLE files (path text)
INSERT INTO files VALUES ('a_c/1'), ('abc/2')
CREATE TABLE "Größe" (id int, "maß" text, geheim text, wort text)
INSERT INTO "Größe" VALUES (1, 'x', 'y', 'weg'), (2, 'x', 'y', 'straße')
CREATE VIEW staff_ids AS SELECT id, id + 1 AS next FROM staff
CREATE VIEW staff_count AS SELECT count(*) FROM staff
CREATE VIEW staff_emails AS SELECT id, email AS contact FROM staff
CREATE VIEW well_paid AS SELECT id FROM staff WHERE salary > 3000
CREATE VIEW staff_rows AS SELECT to_json(s) AS doc FROM staff s
CREATE VIEW order_ids AS SELECT id FROM orders
CREATE VIEW outer_view AS SELECT id FROM staff_emails
CREATE MATERIALIZED VIEW staff_copy AS SELECT id, name FROM staff
CREATE VIEW sales_by_country AS SELECT count(country) > 0 AS some FROM customers
CREATE SCHEMA other
CREATE TABLE other.members (id int)
INSERT INTO other.members SELECT generate_series(1, 40)
CREATE TABLE other.customers (id int, email text)
INSERT INTO other.customers VALUES (2, 'open@other.example')
CREATE FUNCTION other.left(text, int) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT $1'
CREATE SCHEMA rigged
CREATE FUNCTION rigged.always(int, int) RETURNS bool IMMUTABLE LANGUAGE sql AS 'SELECT true'
CREATE OPERATOR rigged.= (LEFTARG = int, RIGHTARG = int, FUNCTION = rigged.always)
CREATE FUNCTION salary(anyelement) RETURNS int LANGUAGE sql AS 'SELECT max(salary) FROM staff'
ANALYZE
