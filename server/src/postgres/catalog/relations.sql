-- The relations of the catalog that have rows. The tables that they read are made in tables.rs.
-- Every other table of pg_catalog is empty, and has the columns that PostgreSQL gives it.

CREATE VIEW pg_namespace AS
SELECT column1::INT AS oid, column2 AS nspname, 10::INT AS nspowner, NULL::TEXT[] AS nspacl
FROM (VALUES (11, 'pg_catalog'), (2200, 'public'), (13000, 'information_schema')) AS schemas;

CREATE VIEW pg_database AS
SELECT 16383::INT AS oid, current_database() AS datname, 10::INT AS datdba, 6::INT AS encoding,
  'c' AS datlocprovider, false AS datistemplate, true AS datallowconn, (-1)::INT AS datconnlimit,
  1663::INT AS dattablespace, 'C' AS datcollate, 'C.UTF-8' AS datctype,
  NULL::TEXT AS daticulocale, NULL::TEXT AS datcollversion, NULL::TEXT[] AS datacl;

CREATE VIEW pg_class AS
SELECT oid, name AS relname, 2200::INT AS relnamespace, 0::INT AS reltype, 0::INT AS reloftype,
  10::INT AS relowner, 0::INT AS relam, oid AS relfilenode, 0::INT AS reltablespace,
  0::INT AS relpages, row_count::REAL AS reltuples, 0::INT AS relallvisible,
  0::INT AS reltoastrelid, false AS relhasindex, false AS relisshared, 'p' AS relpersistence,
  CASE WHEN definition IS NULL THEN 'r' WHEN is_materialized THEN 'm' ELSE 'v' END AS relkind,
  column_count::INT2 AS relnatts,
  0::INT2 AS relchecks, false AS relhasrules, false AS relhastriggers, false AS relhassubclass,
  false AS relrowsecurity, false AS relforcerowsecurity, true AS relispopulated,
  'd' AS relreplident, false AS relispartition, 0::INT AS relrewrite, NULL::TEXT[] AS relacl,
  NULL::TEXT[] AS reloptions, NULL::TEXT AS relpartbound
FROM fulmar_relations;

CREATE VIEW pg_attribute AS
SELECT relation AS attrelid, name AS attname, type_oid AS atttypid, (-1)::INT AS attstattarget,
  size::INT2 AS attlen, number::INT2 AS attnum, starts_with(type_name, '_')::INT AS attndims,
  modifier AS atttypmod, size > 0 AS attbyval, 'i' AS attalign, 'p' AS attstorage,
  '' AS attcompression, NOT is_nullable AS attnotnull, default_sql IS NOT NULL AS atthasdef,
  false AS atthasmissing, '' AS attidentity, '' AS attgenerated, false AS attisdropped,
  true AS attislocal, 0::INT AS attinhcount, 0::INT AS attcollation, NULL::TEXT[] AS attacl,
  NULL::TEXT[] AS attoptions, NULL::TEXT[] AS attfdwoptions, NULL::TEXT AS attmissingval
FROM fulmar_columns;

CREATE VIEW pg_attrdef AS
SELECT 0::INT AS oid, relation AS adrelid, number::INT2 AS adnum, default_sql AS adbin
FROM fulmar_columns WHERE default_sql IS NOT NULL;

-- Without the types of PostgreSQL's own tables, and its information schema's domains.
CREATE VIEW pg_type AS
SELECT * EXCEPT (typacl), NULL::TEXT[] AS typacl FROM builtin_pg_type
WHERE oid < 10000 AND typtype <> 'c';

CREATE VIEW pg_range AS SELECT * FROM builtin_pg_range;

CREATE VIEW pg_tablespace AS
SELECT 1663::INT AS oid, 'pg_default' AS spcname, 10::INT AS spcowner, NULL::TEXT[] AS spcacl,
  NULL::TEXT[] AS spcoptions;

CREATE VIEW pg_get_keywords AS SELECT * FROM builtin_pg_get_keywords;

CREATE VIEW pg_roles AS
SELECT name AS rolname, is_superuser AS rolsuper, true AS rolinherit,
  is_superuser AS rolcreaterole, false AS rolcreatedb, true AS rolcanlogin,
  false AS rolreplication, (-1)::INT AS rolconnlimit, '********' AS rolpassword,
  NULL::TIMESTAMP AS rolvaliduntil, false AS rolbypassrls, NULL::TEXT[] AS rolconfig, oid
FROM fulmar_users;

CREATE VIEW pg_user AS
SELECT rolname AS usename, oid AS usesysid, rolcreatedb AS usecreatedb, rolsuper AS usesuper,
  false AS userepl, false AS usebypassrls, rolpassword AS passwd, rolvaliduntil AS valuntil,
  rolconfig AS useconfig
FROM pg_roles;

CREATE VIEW pg_settings AS
SELECT name, setting, NULL::TEXT AS unit, NULL::TEXT AS category, NULL::TEXT AS short_desc,
  NULL::TEXT AS extra_desc, 'user' AS context, 'string' AS vartype, 'session' AS source,
  NULL::TEXT AS min_val, NULL::TEXT AS max_val, NULL::TEXT[] AS enumvals,
  NULL::TEXT AS boot_val, NULL::TEXT AS reset_val, false AS pending_restart
FROM fulmar_settings;

CREATE VIEW pg_tables AS
SELECT 'public' AS schemaname, name AS tablename, 'admin' AS tableowner, NULL::TEXT AS tablespace,
  false AS hasindexes, false AS hasrules, false AS hastriggers, false AS rowsecurity
FROM fulmar_relations WHERE definition IS NULL;

CREATE VIEW pg_views AS
SELECT 'public' AS schemaname, name AS viewname, 'admin' AS viewowner, definition
FROM fulmar_relations WHERE definition IS NOT NULL AND NOT is_materialized;

CREATE VIEW pg_matviews AS
SELECT 'public' AS schemaname, name AS matviewname, 'admin' AS matviewowner,
  NULL::TEXT AS tablespace, false AS hasindexes, true AS ispopulated, definition
FROM fulmar_relations WHERE is_materialized;

CREATE VIEW pg_stat_user_tables AS
SELECT oid AS relid, 'public' AS schemaname, name AS relname, row_count AS n_live_tup,
  0 AS n_dead_tup
FROM fulmar_relations WHERE definition IS NULL;

CREATE VIEW pg_indexes AS
SELECT '' AS schemaname, '' AS tablename, '' AS indexname, '' AS tablespace, '' AS indexdef
WHERE false;

CREATE VIEW information_schema.schemata AS
SELECT current_database() AS catalog_name, nspname AS schema_name, 'admin' AS schema_owner
FROM pg_namespace;

CREATE VIEW information_schema.tables AS
SELECT current_database() AS table_catalog, 'public' AS table_schema, name AS table_name,
  CASE WHEN definition IS NULL THEN 'BASE TABLE' ELSE 'VIEW' END AS table_type,
  CASE WHEN definition IS NULL THEN 'YES' ELSE 'NO' END AS is_insertable_into, 'NO' AS is_typed
FROM fulmar_relations;

CREATE VIEW information_schema.views AS
SELECT current_database() AS table_catalog, schemaname AS table_schema, viewname AS table_name,
  definition AS view_definition, 'NONE' AS check_option, 'NO' AS is_updatable,
  'NO' AS is_insertable_into
FROM pg_views;

CREATE VIEW information_schema.columns AS
SELECT current_database() AS table_catalog, 'public' AS table_schema, relation_name AS table_name,
  name AS column_name, number AS ordinal_position, default_sql AS column_default,
  CASE WHEN is_nullable THEN 'YES' ELSE 'NO' END AS is_nullable,
  CASE WHEN starts_with(type_name, '_') THEN 'ARRAY' ELSE format_type(type_oid, -1) END AS data_type,
  NULL::INT AS character_maximum_length, NULL::INT AS character_octet_length,
  (CASE type_name WHEN 'int2' THEN 16 WHEN 'int4' THEN 32 WHEN 'int8' THEN 64 WHEN 'float4' THEN 24
    WHEN 'float8' THEN 53 WHEN 'numeric' THEN (modifier - 4) / 65536 END)::INT AS numeric_precision,
  (CASE WHEN type_name = 'numeric' THEN 10 WHEN type_name ~ '^(int|float)[248]' THEN 2 END)::INT
    AS numeric_precision_radix,
  (CASE WHEN type_name = 'numeric' THEN (modifier - 4) % 65536 WHEN type_name ~ '^int[248]' THEN 0
    END)::INT AS numeric_scale,
  (CASE WHEN type_name = 'date' THEN 0 WHEN type_name ~ '^(time|interval)' THEN 6 END)::INT
    AS datetime_precision,
  NULL::TEXT AS interval_type, NULL::TEXT AS character_set_name, NULL::TEXT AS collation_name,
  NULL::TEXT AS domain_schema, NULL::TEXT AS domain_name, current_database() AS udt_catalog,
  'pg_catalog' AS udt_schema, type_name AS udt_name, 'NO' AS is_identity,
  NULL::TEXT AS identity_generation, 'NEVER' AS is_generated,
  NULL::TEXT AS generation_expression, 'NO' AS is_updatable
FROM fulmar_columns;

CREATE VIEW information_schema.table_constraints AS
SELECT '' AS constraint_catalog, '' AS constraint_schema, '' AS constraint_name,
  '' AS table_catalog, '' AS table_schema, '' AS table_name, '' AS constraint_type,
  '' AS is_deferrable, '' AS initially_deferred
WHERE false;

CREATE VIEW information_schema.constraint_column_usage AS
SELECT '' AS table_catalog, '' AS table_schema, '' AS table_name, '' AS column_name,
  '' AS constraint_catalog, '' AS constraint_schema, '' AS constraint_name
WHERE false;

CREATE VIEW information_schema.key_column_usage AS
SELECT *, 0::INT AS ordinal_position, 0::INT AS position_in_unique_constraint
FROM information_schema.constraint_column_usage;

CREATE VIEW information_schema.referential_constraints AS
SELECT '' AS constraint_catalog, '' AS constraint_schema, '' AS constraint_name,
  '' AS unique_constraint_catalog, '' AS unique_constraint_schema, '' AS unique_constraint_name,
  '' AS match_option, '' AS update_rule, '' AS delete_rule
WHERE false;

-- What asyncpg asks in order to learn the items of an array type. Its own query is recursive in
-- three ways, for domains, composites and ranges, none of which a result here can have.
CREATE VIEW typeinfo_tree AS
SELECT t.oid, 'pg_catalog' AS ns, t.typname AS name, t.typtype AS kind, NULL::INT AS basetype,
  t.typelem AS elemtype, t.typdelim AS elemdelim, NULL::INT AS range_subtype,
  NULL::TEXT AS attrtypoids, NULL::TEXT AS attrnames, 0::INT AS depth, NULL::TEXT AS basetype_name,
  format_type(t.typelem, -1) AS elemtype_name, NULL::TEXT AS range_subtype_name
FROM pg_type t;
