//! What has been seen in each column, and at each place within its JSON values.

use std::cmp::Reverse;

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
    /// The count and the first of the JSON values of each shape. There must be only one shape.
    shapes: Vec<(Shape, u64, Example)>,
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
            self.count_shape(shape, 1, example);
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

    /// Whether it has seen nothing but nulls.
    pub fn is_empty(&self) -> bool {
        self.shapes.is_empty() && self.scalars.examples.is_empty()
    }

    /// Whether it has seen a scalar, at any depth.
    pub fn has_values(&self) -> bool {
        !self.scalars.examples.is_empty()
            || self.shapes.iter().any(|(shape, ..)| !matches!(shape, Shape::Array | Shape::Object))
            || self.elements.as_ref().is_some_and(|elements| elements.has_values())
            || self.members.iter().any(|(_, member)| member.has_values())
    }

    fn count_shape(&mut self, shape: Shape, count: u64, first: impl FnOnce() -> Example) {
        match self.shapes.iter_mut().find(|(seen, ..)| *seen == shape) {
            Some((_, total, _)) => *total += count,
            None => self.shapes.push((shape, count, first())),
        }
    }

    fn merge(&mut self, later: Self) {
        for (shape, count, first) in later.shapes {
            self.count_shape(shape, count, || first);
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
        // The rarer shape is blamed; of two equals, the string, or else the later.
        let mut shapes: Vec<_> = self.shapes.iter().collect();
        shapes.sort_by_key(|(shape, count, _)| (Reverse(*count), *shape == Shape::String));
        if let [(usual, count, _), (odd, _, example), ..] = shapes[..] {
            let problem = format!(
                "{} is {odd}, but {count} of the column's values {} {usual}. {}",
                quoted(&example.text),
                if *count == 1 { "is" } else { "are each" },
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
