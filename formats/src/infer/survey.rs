//! What has been seen in each column, and at each place within its JSON values.

use arrow::datatypes::{DataType, Field};
use foldhash::{HashMap, HashSet};

use super::tally::{Example, Kind, Tally};
use super::verdict;
use crate::error::{BadCell, Result, option, quoted};
use crate::json::{Members, Shape, elements};
use crate::source::{Cell, Rows, Source, Syntax};
use crate::{DEPTH_MAX, TextOptions};

/// Where the cells under survey come from.
#[derive(Clone, Copy)]
pub(super) struct Origin<'a> {
    pub source: &'a Source,
    pub rows: &'a Rows<'a>,
}

impl Origin<'_> {
    pub fn example(self, row: usize, text: &str) -> Example {
        let text = text[..text.floor_char_boundary(256)].to_owned();
        Example { file: self.source.file.name().to_owned(), line: self.rows.line(row), text }
    }
}

/// A survey for each name, in order of first appearance.
#[derive(Default)]
pub(super) struct Surveys {
    surveys: Vec<(String, Survey)>,
    index: HashMap<String, usize>,
}

impl Surveys {
    pub fn iter(&self) -> impl Iterator<Item = &(String, Survey)> {
        self.surveys.iter()
    }

    pub fn named(&mut self, name: &str) -> &mut Survey {
        if !self.index.contains_key(name) {
            self.index.insert(name.to_owned(), self.surveys.len());
            self.surveys.push((name.to_owned(), Survey::default()));
        }
        &mut self.surveys[self.index[name]].1
    }

    /// Adds what was seen later. `ID` there is `id` here, unless both are used together.
    pub fn merge(&mut self, later: Self) {
        let unused = self.index.keys().filter(|name| !later.index.contains_key(*name));
        let mut unused: HashMap<_, _> =
            unused.map(|name| (name.to_lowercase(), name.clone())).collect();
        let known: HashSet<_> =
            later.index.keys().filter(|name| self.index.contains_key(*name)).collect();
        for (name, survey) in later.surveys {
            let namesake = (!known.contains(&name)).then(|| unused.remove(&name.to_lowercase()));
            self.named(&namesake.flatten().unwrap_or(name)).merge(survey);
        }
    }

    pub fn count_leaves(&self) -> usize {
        self.iter().map(|(_, survey)| survey.count_leaves()).sum()
    }
}

#[derive(Default)]
pub(super) struct Survey {
    /// The first JSON value of each shape. There must be only one.
    shapes: Vec<(Shape, Example)>,
    scalars: Tally,
    elements: Option<Box<Survey>>,
    members: Surveys,
}

impl Survey {
    /// A nested cell keeps the row of the value that holds it.
    pub fn observe(&mut self, cells: &[Cell], origin: Origin, depth: usize) -> Result<(), BadCell> {
        let (spelling, syntax) = (&origin.source.spelling, origin.rows.syntax());
        let (mut arrays, mut objects) = (Vec::new(), Vec::new());
        for &cell in cells {
            let Some(text) = spelling.value(cell, syntax)? else { continue };
            let example = || origin.example(cell.row, &text);
            if syntax == Syntax::Plain {
                self.scalars.observe(example, |tally| tally.classify(&text, spelling));
                continue;
            }
            let shape = Shape::of(cell.text);
            if self.shapes.iter().all(|(seen, _)| *seen != shape) {
                self.shapes.push((shape, example()));
            }
            match shape {
                Shape::Boolean => self.scalars.observe(example, |_| Kind::Boolean),
                Shape::Number => {
                    self.scalars.observe(example, |tally| tally.classify(&text, spelling))
                }
                Shape::String => {
                    self.scalars.observe(example, |tally| tally.classify_string(&text, spelling));
                }
                Shape::Array => arrays.push(cell),
                Shape::Object => objects.push(cell),
            }
        }
        if let Some(cell) = arrays.first().or(objects.first()).filter(|_| depth > DEPTH_MAX) {
            return Err(BadCell::new(cell.row, too_deep()));
        }
        let descend = |survey: &mut Survey, cells: &[Cell], step: &str| {
            survey.observe(cells, origin, depth + 1).map_err(|bad| {
                let row = bad.row;
                bad.within(row, step)
            })
        };
        if !arrays.is_empty() {
            descend(self.elements.get_or_insert_default(), &elements(&arrays)?, "[]")?;
        }
        let members = Members::of(&objects)?;
        for (name, cells) in members.names.iter().zip(&members.columns) {
            descend(self.members.named(name), cells, &format!(".{name}"))?;
        }
        Ok(())
    }

    fn merge(&mut self, later: Self) {
        for (shape, example) in later.shapes {
            if self.shapes.iter().all(|(seen, _)| *seen != shape) {
                self.shapes.push((shape, example));
            }
        }
        self.scalars.merge(later.scalars);
        if let Some(elements) = later.elements {
            self.elements.get_or_insert_default().merge(*elements);
        }
        self.members.merge(later.members);
    }

    fn count_leaves(&self) -> usize {
        let elements = self.elements.as_ref().map_or(0, |elements| elements.count_leaves());
        (elements + self.members.count_leaves()).max(1)
    }

    /// `path` leads from `column` to this place, as in `user.tags[]`.
    pub fn data_type(&self, column: &str, path: &str, options: &TextOptions) -> Result<DataType> {
        if let [(first, _), (second, example), ..] = &self.shapes[..] {
            let problem = format!(
                "{} is {second}, but an earlier value is {first}. {}",
                quoted(&example.text),
                verdict::remedy(&example.text, column)
            );
            return Err(example.error(path, problem));
        }
        if let Some(elements) = &self.elements {
            let element = elements.data_type(column, &format!("{path}[]"), options)?;
            return Ok(DataType::new_list(element, true));
        }
        if self.members.surveys.is_empty() {
            return verdict::data_type(&self.scalars, column, options)
                .map_err(|(example, problem)| example.error(path, problem));
        }
        let fields = self.members.iter().map(|(name, survey)| {
            let data_type = survey.data_type(column, &format!("{path}.{name}"), options)?;
            Ok(Field::new(name, data_type, true))
        });
        Ok(DataType::Struct(fields.collect::<Result<_>>()?))
    }
}

fn too_deep() -> String {
    format!(
        "values are nested more than {DEPTH_MAX} deep; keep the column as JSON text with {}",
        option("types", "COLUMN=text")
    )
}
