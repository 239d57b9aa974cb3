//! Changes, and their stored form.

mod receipts;
mod views;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use fulmar_catalog::stored::{
    FormatError, decode_catalog, decode_changes, encode_catalog, encode_changes,
};
use fulmar_catalog::*;

const TABLE: TableId = TableId(u64::MAX);

fn definition() -> Definition {
    let pair = [Field::new("k", DataType::Utf8, false), Field::new("v", DataType::Float32, true)];
    let fields = [
        Field::new(
            "at",
            DataType::Timestamp(TimeUnit::Microsecond, Some("Asia/Tokyo".into())),
            false,
        ),
        Field::new("price", DataType::Decimal128(38, 2), true)
            .with_metadata(HashMap::from([("unit".into(), "yen".into())])),
        Field::new_dictionary("tag", DataType::Int8, DataType::Utf8, true),
        Field::new_map("extra", "entries", pair[0].clone(), pair[1].clone(), false, true),
    ];
    let mut definition = Definition::new(fields.map(Arc::new));
    definition.columns[0].default = Some("now()".into());
    definition.layout.sort_by = vec![SortKey { column: ColumnId(2), descending: true }];
    use Transform::*;
    definition.layout.partition_by = [Identity, Hour, Day, Month, Bucket(16)]
        .map(|transform| Partitioner { column: ColumnId(1), transform })
        .into();
    definition
}

fn owned(id: u128) -> DataFile {
    let column = |id, source, zone| FileColumn { id: ColumnId(id), source, zone };
    let (low, high) = (Value::Ordinal(-5), Value::Ordinal(i128::MAX));
    let text = Value::Bytes(b"\xff\0"[..].into());
    DataFile {
        id: FileId(id),
        location: Location::Owned(format!("data/{id}.parquet")),
        rows: 1,
        deleted: None,
        readers: Default::default(),
        seal: None,
        bytes: 2,
        decoded_bytes: 3,
        columns: vec![
            column(1, ColumnSource::Field(4), Zone { may_hide_nan: true, ..Zone::UNKNOWN }),
            column(2, ColumnSource::Field(0), Zone::between(Some(low.clone()), Some(high), false)),
            column(3, ColumnSource::Folder("a".into()), Zone::between(Some(text), None, true)),
            column(4, ColumnSource::Field(1), Zone::NULLS),
        ],
        revision: 0,
        layout: definition().layout,
        partition: vec![Some(low), None],
        versions: Version(5)..=Version(6),
        merged_at: Some(Version(7)),
        place: Default::default(),
        has_unique_keys: false,
        generation: 8,
    }
}

fn registered(id: u128) -> DataFile {
    let (url, etag) = (format!("s3://bucket/{id}.parquet"), Some("tag".into()));
    DataFile {
        location: Location::Registered(Registration { url, etag, modified_ns: -1 }),
        ..owned(id)
    }
}

/// One of every kind, in an order that applies. Stored in `format-1.changes`, so only add to the
/// end.
fn changes() -> Vec<Change> {
    let create = |table, name: &str| Change::CreateTable {
        table,
        name: name.into(),
        definition: Arc::new(definition()),
    };
    let (table, other) = (TABLE, TableId(1));
    vec![
        create(table, "t"),
        Change::AddFiles { table, files: vec![owned(1), registered(2), registered(3)] },
        Change::Flush {
            table,
            after: Version(0),
            through: Version(2),
            files: vec![owned(4)],
            deleted: 0,
        },
        Change::Compact {
            table,
            inputs: vec![FileId(1), FileId(4)],
            outputs: vec![owned(5)],
            deleted: 0,
        },
        Change::DropFiles { table, files: vec![FileId(2)] },
        Change::Forget { files: vec![FileId(1)] },
        create(other, "u"),
        Change::AddFiles { table: other, files: vec![owned(6), registered(7)] },
        Change::Truncate { table: other },
        Change::AddFiles { table: other, files: vec![owned(8)] },
        Change::DropTable { table: other },
        Change::CreateView { name: "v".into(), query: "SELECT 1".into() },
        Change::CreateView { name: "w".into(), query: "SELECT 2".into() },
        Change::DropView { name: "v".into() },
        Change::Abandon { through: FileId(20) },
    ]
}

fn catalog() -> Catalog {
    let mut catalog = Catalog::default();
    for (version, change) in (1..).zip(changes()) {
        catalog.apply(&change, Version(version)).unwrap();
    }
    catalog
}

#[test]
fn changes_and_catalogs_come_back_as_they_were() {
    assert_eq!(decode_changes(&encode_changes(&changes()).unwrap()).unwrap(), changes());
    assert_eq!(decode_catalog(&encode_catalog(&catalog()).unwrap()).unwrap(), catalog());
}

#[test]
fn a_seal_comes_back_as_it_was() {
    let file = DataFile { seal: Some(Seal { body_bytes: 4, tail_crc: u32::MAX }), ..owned(1) };
    let changes = [Change::AddFiles { table: TABLE, files: vec![file] }];
    assert_eq!(decode_changes(&encode_changes(&changes).unwrap()).unwrap(), changes);
}

/// Never write these files again: they stand for users' data.
#[test]
fn the_first_format_still_reads() {
    assert_eq!(decode_changes(include_bytes!("format-1.changes")).unwrap(), changes());
    assert_reads_as(include_bytes!("format-1.catalog"), catalog());
}

/// The sizes of retired files were not stored before format 4.
fn assert_reads_as(bytes: &[u8], expected: Catalog) {
    let [found, expected] = [decode_catalog(bytes).unwrap(), expected].map(|mut catalog| {
        let retired = catalog.retired().iter().map(|(id, it)| (*id, (it.path.clone(), it.since)));
        let (files, rest): (Vec<_>, Vec<_>) = retired.unzip();
        catalog.apply(&Change::Forget { files: files.clone() }, Version(0)).unwrap();
        (catalog, files, rest)
    });
    assert_eq!(found, expected);
}

#[test]
fn any_damage_is_noticed() {
    let bytes = encode_catalog(&catalog()).unwrap();
    for position in 0..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[position] ^= 1;
        for damaged in [&flipped, &bytes[..position]] {
            assert!(matches!(decode_catalog(damaged), Err(FormatError::Damaged(_))));
        }
    }
    assert!(matches!(decode_changes(&bytes), Err(FormatError::Damaged(_))));
}

#[test]
fn a_newer_format_is_told_from_damage() {
    let mut bytes = b"FCAT\x63\0anything".to_vec();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    assert_eq!(decode_catalog(&bytes), Err(FormatError::Newer(99)));
}

#[test]
fn only_our_own_files_are_retired() {
    let catalog = catalog();
    let retired: Vec<_> = catalog.retired().iter().map(|(id, file)| (id.0, file.since.0)).collect();
    assert_eq!(retired, [(4, 4), (6, 9), (8, 11)]);
}

#[test]
fn a_compaction_spans_the_versions_of_its_inputs() {
    let catalog = catalog();
    let file = &catalog.table(TABLE).unwrap().files[&FileId(5)];
    assert_eq!((&file.versions, file.merged_at), (&(Version(1)..=Version(2)), Some(Version(4))));
}

#[test]
fn an_abandoned_file_cannot_be_committed() {
    let add =
        |file| catalog().apply(&Change::AddFiles { table: TABLE, files: vec![file] }, Version(99));
    assert!(matches!(add(owned(20)), Err(CatalogError::Abandoned(_))));
    assert_eq!((add(owned(21)), add(registered(19))), (Ok(()), Ok(())));
}

#[test]
fn deleted_rows_come_back_as_they_were() {
    let name = |(version, ordinal)| LoggedRow { version: Version(version), ordinal };
    let logged: LoggedRows =
        [(50, 2), (51, 3), (50, 1), (50, 7), (50, 2)].map(name).into_iter().collect();
    assert_eq!(logged.len(), 4);
    assert!([(50, 0), (50, 3), (51, 2), (52, 3)].iter().all(|row| !logged.contains(name(*row))));
    let rows = RowSet { logged, ..RowSet::in_file(FileId(30), (5..70_000).collect()) };
    let changes = [
        Change::AddFiles { table: TABLE, files: vec![DataFile { rows: 1 << 20, ..owned(30) }] },
        Change::ExpectColumns { table: TABLE, next_column_id: definition().next_column_id },
        Change::Delete { table: TABLE, rows },
    ];
    assert_eq!(decode_changes(&encode_changes(&changes).unwrap()).unwrap(), changes);
    let mut catalog = catalog();
    changes.iter().for_each(|change| catalog.apply(change, Version(99)).unwrap());
    assert_eq!(catalog.table(TABLE).unwrap().files[&FileId(30)].deleted_rows(), 69_995);
    assert_eq!(decode_catalog(&encode_catalog(&catalog).unwrap()).unwrap(), catalog);
    assert_eq!(catalog.apply(&changes[2], Version(100)), Err(CatalogError::RowsGone("t".into())));
}

/// As with the first format, never write these files again.
#[test]
fn users_come_back_as_they_were() {
    let (user, limit) = (UserId(u128::MAX), 7.try_into().ok());
    let password = Some(Verifier {
        iterations: 4096.try_into().unwrap(),
        salt: vec![1; 16],
        stored_key: [2; 32],
        server_key: [3; 32],
    });
    let token =
        Token { digest: [4; 32], user, name: "ci".into(), created_at: 5, expires_at: Some(6) };
    let changes = [
        AccessChange::CreateUser { user, name: "ann".into() },
        AccessChange::SetPassword { user, password },
        AccessChange::SetRateLimit { user, queries_per_second_max: limit },
        AccessChange::Grant { user, scope: Scope::Table(TABLE), rights: Rights::READ },
        AccessChange::Grant { user, scope: Scope::View("w".into()), rights: Rights::ADMIN },
        AccessChange::CreateToken(token),
        AccessChange::SetSuperuser { user, is_superuser: true },
        AccessChange::Revoke { user, scope: Scope::All, rights: Rights::FILES },
        AccessChange::DropToken { digest: [8; 32] },
        AccessChange::CreateUser { user: UserId(9), name: "bob".into() },
        AccessChange::DropUser { user: UserId(9) },
    ]
    .map(Change::Access);
    assert_eq!(decode_changes(&encode_changes(&changes).unwrap()).unwrap(), changes);
    let mut catalog = catalog();
    changes.iter().for_each(|change| catalog.apply(change, Version(99)).unwrap());
    assert_eq!(decode_catalog(&encode_catalog(&catalog).unwrap()).unwrap(), catalog);
    assert_eq!(decode_changes(include_bytes!("format-2.changes")).unwrap(), changes);
    assert_reads_as(include_bytes!("format-2.catalog"), catalog);
}
