//! Whatever happens to a table, a view's parts and the uncovered files hold each row once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use fulmar_catalog::stored::{decode_catalog, decode_changes, encode_catalog, encode_changes};
use fulmar_catalog::*;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};

use super::{TABLE, owned};

const VIEW: TableId = TableId(7);

/// A view that copies its table, in which every row is a number of its own.
#[derive(Default)]
struct Model {
    catalog: Catalog,
    version: u64,
    contents: BTreeMap<FileId, Vec<u32>>,
    rows_made: u32,
}

fn numbers(data_type: DataType) -> Definition {
    Definition::new(["n", "other"].map(|name| Arc::new(Field::new(name, data_type.clone(), true))))
}

impl Model {
    fn new() -> Self {
        let (mut model, definition) = (Self::default(), Arc::new(numbers(DataType::Int32)));
        let columns = vec![ViewColumn { id: ColumnId(1), name: "n".into(), is_used: true }];
        let (text, table) = ("SELECT n FROM t".to_owned(), "t".to_owned());
        let view = MaterializedView {
            id: VIEW,
            name: "v".into(),
            base: TABLE,
            query: ViewQuery {
                text: text.clone(),
                table,
                settings: vec![],
                columns,
                sort_by: None,
            },
            stored: definition.clone(),
            stamp: Some("copy".into()),
        };
        model.apply(Change::CreateTable { table: TABLE, name: "t".into(), definition });
        model.apply(Change::CreateView { name: "v".into(), query: text });
        let view = Arc::new(view);
        model.apply(Change::View(ViewChange::Define { view, revision: 0, replaces: None }));
        model
    }

    fn apply(&mut self, change: Change) {
        let stored = encode_changes(std::slice::from_ref(&change)).unwrap();
        assert_eq!(decode_changes(&stored).unwrap()[0], change);
        self.version += 1;
        self.catalog.apply(&change, Version(self.version)).unwrap();
    }

    fn files(&self) -> Vec<Arc<DataFile>> {
        self.catalog.table(TABLE).unwrap().files.values().cloned().collect()
    }

    fn coverage(&self) -> &Coverage {
        self.catalog.coverage(VIEW).unwrap()
    }

    fn write(&mut self, rows: Vec<u32>) -> DataFile {
        let file = DataFile { rows: rows.len() as u64, ..owned(self.contents.len() as u128 + 1) };
        self.contents.insert(file.id, rows);
        file
    }

    fn live(&self, files: &[Arc<DataFile>]) -> Vec<u32> {
        let rows = files.iter().flat_map(|file| {
            let live = file.rows_but(file.deleted.as_deref()).into_iter();
            live.map(|row| self.contents[&file.id][row as usize])
        });
        rows.collect()
    }

    fn add(&mut self) {
        self.rows_made += 3;
        let files = vec![self.write((self.rows_made - 3..self.rows_made).collect())];
        self.apply(Change::AddFiles { table: TABLE, files });
    }

    fn delete_from(&mut self, file: &DataFile) {
        let rows = file.rows_but(file.deleted.as_deref()).into_iter().take(1).collect();
        self.apply(Change::Delete { table: TABLE, rows: RowSet::in_file(file.id, rows) });
    }

    fn compact(&mut self, files: &[Arc<DataFile>], rows_each: usize) {
        let live = self.live(files);
        let outputs = live.chunks(rows_each).map(|rows| self.write(rows.to_vec())).collect();
        let inputs = files.iter().map(|file| file.id).collect();
        let deleted = files.iter().map(|file| file.deleted_rows()).sum();
        self.apply(Change::Compact { table: TABLE, inputs, outputs, deleted });
    }

    fn part_of(&mut self, sources: &[Arc<DataFile>]) -> Change {
        let file = self.write(self.live(sources));
        let sources = sources.iter().map(|file| FileState::of(file)).collect();
        let part = PartId(file.id.0);
        Change::View(ViewChange::AddPart { view: VIEW, part, sources, files: vec![file] })
    }

    fn build(&mut self, sources: &[Arc<DataFile>]) {
        let change = self.part_of(sources);
        self.apply(change);
    }

    /// `pending` are the files that are written but not committed.
    fn check(&self, pending: usize) {
        let (coverage, files) = (self.coverage(), self.files());
        let (table, hidden) =
            (self.catalog.table(TABLE).unwrap(), self.catalog.table(VIEW).unwrap());
        let uncovered: Vec<_> = coverage.uncovered().map(|id| table.files[id].clone()).collect();
        let (mut read, mut wanted) = (self.live(&uncovered), self.live(&files));
        read.extend(coverage.active_files().flat_map(|id| &self.contents[id]));
        read.sort();
        wanted.sort();
        assert_eq!(read, wanted);
        let of_parts: BTreeSet<_> = coverage.parts().flat_map(|part| &part.files).collect();
        assert!(hidden.files.keys().eq(of_parts));
        let known = files.len() + hidden.files.size() + self.catalog.retired().size();
        assert_eq!(known + pending, self.contents.len());
    }
}

#[test]
fn parts_and_uncovered_files_hold_each_row_once() {
    for seed in 0..40 {
        let (mut model, mut rng) = (Model::new(), StdRng::seed_from_u64(seed));
        let mut late = None;
        for _ in 0..120 {
            let count = rng.random_range(1..4);
            let some = model.files().into_iter().choose_multiple(&mut rng, count);
            match rng.random_range(if some.is_empty() { 0..1 } else { 0..40 }) {
                0..8 => model.add(),
                8..11 => model.delete_from(&some[0]),
                11..17 => model.compact(&some, rng.random_range(2..8)),
                17..27 => some.chunks(1).for_each(|file| model.build(file)),
                27..32 => {
                    let parts = model.coverage().outermost().choose_multiple(&mut rng, count);
                    let covers: BTreeSet<_> =
                        parts.iter().flat_map(|it| it.covers.clone()).collect();
                    let mut files = model.files();
                    files.retain(|file| covers.contains(&file.id));
                    model.build(&files);
                }
                // It may straddle others, or be overtaken before it is committed.
                32..37 => match late.take() {
                    Some(change) => model.apply(change),
                    None => late = Some(model.part_of(&some)),
                },
                37 => model.apply(Change::DropFiles { table: TABLE, files: vec![some[0].id] }),
                38 if seed % 4 == 0 => model.apply(Change::Truncate { table: TABLE }),
                _ => {
                    let part = model.coverage().parts().choose(&mut rng).map(|part| part.id);
                    let part = part.unwrap_or_default();
                    model.apply(Change::View(ViewChange::DropPart { view: VIEW, part }));
                }
            }
            model.check(usize::from(late.is_some()));
        }
        assert_eq!(
            decode_catalog(&encode_catalog(&model.catalog).unwrap()).unwrap(),
            model.catalog
        );
    }
}

#[test]
fn a_delete_costs_one_part_and_a_compaction_none() {
    let mut model = Model::new();
    (0..4).for_each(|_| model.add());
    let files = model.files();
    files.chunks(1).for_each(|file| model.build(file));
    model.build(&files);
    assert_eq!(model.coverage().active_files().count(), 1);
    model.delete_from(&files[0]);
    assert!(model.coverage().uncovered().eq([&files[0].id]));
    assert_eq!(model.coverage().active_files().count(), 3);
    model.compact(&files[1..], 5);
    assert!(model.coverage().uncovered().eq([&files[0].id]));
    assert_eq!(model.coverage().outermost().count(), 1);
    model.check(0);
}

#[test]
fn a_view_holds_on_to_its_table_and_its_columns() {
    let mut model = Model::new();
    model.add();
    model.build(&model.files());
    let alter = |definition: Definition| Change::AlterTable {
        table: TABLE,
        definition: Arc::new(Definition { revision: 1, ..definition }),
    };
    let mut without_n = numbers(DataType::Int32);
    without_n.columns.remove(0);
    for (change, what) in [(Change::DropTable { table: TABLE }, "t"), (alter(without_n), "n")] {
        let refusal = model.catalog.clone().apply(&change, Version(9)).unwrap_err();
        assert_eq!(refusal, CatalogError::ViewNeeds { view: "v".into(), what: what.into() });
    }
    let late = model.part_of(&model.files());
    model.apply(alter(numbers(DataType::Int64)));
    model.apply(late);
    assert_eq!(model.coverage().parts().count(), 0);
    model.check(0);
}
