//! Which rows of a file a request has to decode.

use std::borrow::Cow;
use std::ops::Range;

use arrow::datatypes::DataType;
use fulmar_catalog::{ColumnSource, DataFile, Zone};
use itertools::Itertools;
use parquet::arrow::arrow_reader::RowSelection;

use super::footer::Footer;
use super::places::Places;
use super::zones::rules_out_nan;
use super::{ReadRequest, ZoneTest};

/// Rows of a file, as spans within its row groups.
#[derive(Clone)]
pub(super) struct Selection {
    groups: Vec<GroupRows>,
}

#[derive(Clone)]
struct GroupRows {
    group: usize,
    /// Within the file.
    first_row: u64,
    /// How many rows the whole row group has.
    rows: u64,
    /// In order, and counted from the group's first row.
    spans: Vec<Range<u64>>,
}

/// A column that a zone test looks at.
struct Tested<'a> {
    /// The zone of the whole file, which holds for every part of it.
    whole: &'a Zone,
    /// Its place in the file and its type in the table, if it has statistics of its own.
    field: Option<(usize, &'a DataType)>,
}

impl<'a> Tested<'a> {
    fn all(test: &dyn ZoneTest, file: &'a DataFile, request: &'a ReadRequest) -> Vec<Self> {
        let columns = test.columns().iter().map(|&id| {
            let filtered = request.filter.iter().flat_map(|filter| filter.columns());
            let wanted = request.columns.iter().chain(filtered).find(|column| column.id == id);
            let field = match (file.column(id).map(|column| &column.source), wanted) {
                (Some(ColumnSource::Field(field)), Some(wanted)) => {
                    Some((*field as usize, wanted.field.data_type()))
                }
                _ => None,
            };
            // A column that the file lacks may have a default.
            const UNKNOWN: &Zone = &Zone::UNKNOWN;
            Self { whole: file.column(id).map_or(UNKNOWN, |column| &column.zone), field }
        });
        columns.collect()
    }

    /// Statistics never rule out NaN, but the zone of a file that we wrote does.
    fn sharpen<'z>(&self, zones: impl Iterator<Item = &'z mut Zone>) {
        if self.field.is_some_and(|(_, data_type)| rules_out_nan(self.whole, data_type)) {
            zones.for_each(|zone| zone.may_hide_nan = false);
        }
    }
}

impl Selection {
    /// The requested rows, less the row groups that the request's test rules out.
    pub(super) fn of_row_groups(footer: &Footer, file: &DataFile, request: &ReadRequest) -> Self {
        let mut groups = Vec::new();
        let mut first = 0;
        for (group, metadata) in footer.metadata().row_groups().iter().enumerate() {
            let rows = metadata.num_rows() as u64;
            let spans =
                request.spans(first..first + rows).map(|span| span.start - first..span.end - first);
            let spans = spans.collect_vec();
            if !spans.is_empty() {
                groups.push(GroupRows { group, first_row: first, rows, spans });
            }
            first += rows;
        }
        if let Some(test) = &request.pruning {
            let tested = Tested::all(test.as_ref(), file, request);
            let zones: Vec<_> = tested
                .iter()
                .map(|column| {
                    let (field, data_type) = column.field?;
                    let mut zones = footer.row_group_zones(field, data_type);
                    column.sharpen(zones.iter_mut());
                    Some(zones)
                })
                .collect();
            groups.retain(|rows| {
                let columns = tested.iter().zip(&zones);
                let zones = columns.map(|(column, zones)| {
                    zones.as_ref().map_or(column.whole, |zones| &zones[rows.group])
                });
                test.may_match(&zones.collect_vec())
            });
        }
        Self { groups }
    }

    /// Leaves out the pages that the request's test rules out. Columns break into pages at
    /// different rows, so each stretch between two breaks is tested by itself.
    pub(super) fn prune_pages(&mut self, footer: &Footer, file: &DataFile, request: &ReadRequest) {
        let Some(test) = &request.pruning else { return };
        let tested = Tested::all(test.as_ref(), file, request);
        for rows in &mut self.groups {
            let pages = tested.iter().map(|column| {
                let pages =
                    column.field.and_then(|(field, to)| footer.page_zones(field, to, rows.group));
                let Some(mut pages) = pages else { return vec![(0, Cow::Borrowed(column.whole))] };
                column.sharpen(pages.iter_mut().map(|(_, zone)| zone));
                pages.into_iter().map(|(first, zone)| (first, Cow::Owned(zone))).collect()
            });
            let pages = pages.collect_vec();
            let breaks = pages.iter().flatten().map(|(first, _)| *first);
            let stretches = breaks.chain([0, rows.rows]).sorted().dedup().tuple_windows();
            let (mut kept, mut wanted) = (Vec::new(), &rows.spans[..]);
            for (start, end) in stretches {
                wanted = &wanted[wanted.partition_point(|span| span.end <= start)..];
                let meeting = &wanted[..wanted.partition_point(|span| span.start < end)];
                let zones = pages.iter().map(|pages| {
                    pages[pages.partition_point(|(first, _)| *first <= start) - 1].1.as_ref()
                });
                if !meeting.is_empty() && test.may_match(&zones.collect_vec()) {
                    kept.extend(
                        meeting.iter().map(|span| span.start.max(start)..span.end.min(end)),
                    );
                }
            }
            rows.spans = kept;
        }
        self.groups.retain(|rows| !rows.spans.is_empty());
    }

    pub(super) fn rows(&self) -> u64 {
        self.groups.iter().flat_map(|rows| &rows.spans).map(|span| span.end - span.start).sum()
    }

    pub(super) fn places(&self) -> Places {
        let spans = self.groups.iter().flat_map(|GroupRows { first_row, spans, .. }| {
            spans.iter().map(move |span| first_row + span.start..first_row + span.end)
        });
        spans.collect()
    }

    pub(super) fn by_row_group(&self) -> Vec<Self> {
        self.groups.iter().map(|rows| Self { groups: vec![rows.clone()] }).collect()
    }

    pub(super) fn row_groups(&self) -> Vec<usize> {
        self.groups.iter().map(|rows| rows.group).collect()
    }

    /// Whether some row group is wanted only in part.
    pub(super) fn is_partial(&self) -> bool {
        self.rows() < self.groups.iter().map(|rows| rows.rows).sum()
    }

    /// The rows, counted through [`Self::row_groups`] alone.
    pub(super) fn within_row_groups(&self) -> RowSelection {
        let mut spans = Vec::new();
        let mut first = 0;
        for rows in &self.groups {
            let shifted =
                |span: &Range<u64>| first + span.start as usize..first + span.end as usize;
            spans.extend(rows.spans.iter().map(shifted));
            first += rows.rows as usize;
        }
        RowSelection::from_consecutive_ranges(spans.into_iter(), first)
    }
}
