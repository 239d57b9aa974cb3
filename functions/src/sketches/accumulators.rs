//! Keeps a sketch for each group. A partial state is the sketch's bytes.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, LargeBinaryArray};
use datafusion::arrow::compute::{not, nullif, prep_null_mask_filter};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use super::{Sketch, as_sketches};
use crate::supervision;

/// Makes the results of some groups.
pub(super) type Finish<S> = Arc<dyn Fn(&[Option<&S>]) -> Result<ArrayRef> + Send + Sync>;

pub(super) fn as_bytes<S: Sketch>(sketches: &[Option<&S>]) -> Result<ArrayRef> {
    let bytes = sketches.iter().map(|sketch| sketch.map(S::to_bytes));
    Ok(Arc::new(LargeBinaryArray::from_iter(bytes)))
}

#[derive(Clone, Copy)]
pub(super) enum Input {
    Values { bits: u8 },
    Sketches,
}

struct Slot<S> {
    sketch: S,
    /// What it adds to the total. Zero while it waits to be measured again.
    bytes: usize,
}

pub(super) struct Groups<S> {
    input: Input,
    finish: Finish<S>,
    slots: Vec<Option<Box<Slot<S>>>>,
    /// The groups that this batch has changed.
    changed: Vec<usize>,
    slot_bytes: usize,
}

impl<S: Sketch> Groups<S> {
    pub(super) fn new(input: Input, finish: Finish<S>) -> Self {
        Self { input, finish, slots: Vec::new(), changed: Vec::new(), slot_bytes: 0 }
    }

    fn fresh(&self) -> Self {
        Self::new(self.input, self.finish.clone())
    }

    /// The group's sketch, which is about to change.
    fn open(&mut self, group: usize) -> Option<&mut S> {
        let slot = self.slots[group].as_mut()?;
        if slot.bytes > 0 {
            self.slot_bytes -= std::mem::take(&mut slot.bytes);
            self.changed.push(group);
        }
        Some(&mut slot.sketch)
    }

    fn start(&mut self, group: usize, sketch: S) {
        self.slots[group] = Some(Box::new(Slot { sketch, bytes: 0 }));
        self.changed.push(group);
    }

    fn take_in(
        &mut self,
        input: Input,
        values: &ArrayRef,
        group_of: impl Fn(usize) -> usize,
        total: usize,
    ) -> Result<()> {
        self.slots.resize_with(total, || None);
        match input {
            Input::Values { bits } => {
                S::for_each(values, |row, item| match self.open(group_of(row)) {
                    Some(sketch) => sketch.add(item),
                    None => self.start(group_of(row), S::new(bits, item)),
                })?;
            }
            Input::Sketches => {
                for (row, bytes) in as_sketches(values)?.iter().enumerate() {
                    let Some(given) = bytes.map(S::read).transpose()? else { continue };
                    match self.open(group_of(row)) {
                        Some(sketch) => sketch.merge(given)?,
                        None => self.start(group_of(row), given),
                    }
                }
            }
        }
        for group in self.changed.drain(..) {
            if let Some(slot) = &mut self.slots[group] {
                slot.bytes = size_of::<Slot<S>>() + slot.sketch.heap_bytes();
                self.slot_bytes += slot.bytes;
            }
        }
        Ok(())
    }

    fn emit(&mut self, emit_to: EmitTo) -> Vec<Option<Box<Slot<S>>>> {
        let slots = emit_to.take_needed(&mut self.slots);
        self.slot_bytes -= slots.iter().flatten().map(|slot| slot.bytes).sum::<usize>();
        slots
    }

    fn bytes(&self) -> usize {
        self.slot_bytes + (self.slots.capacity() + self.changed.capacity()) * size_of::<usize>()
    }

    /// The sketch of a lone group, which is there even if it has had no rows.
    fn only(&self) -> [Option<&S>; 1] {
        [sketches(&self.slots).pop().flatten()]
    }
}

fn sketches<S>(slots: &[Option<Box<Slot<S>>>]) -> Vec<Option<&S>> {
    slots.iter().map(|slot| slot.as_ref().map(|slot| &slot.sketch)).collect()
}

impl<S: Sketch> GroupsAccumulator for Groups<S> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        kept: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        let values = match kept {
            Some(kept) if kept.null_count() > 0 => {
                nullif(&values[0], &not(&prep_null_mask_filter(kept))?)?
            }
            Some(kept) => nullif(&values[0], &not(kept)?)?,
            None => values[0].clone(),
        };
        self.take_in(self.input, &values, |row| groups[row], total)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.take_in(Input::Sketches, &states[0], |row| groups[row], total)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        kept: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let (mut apart, rows) = (self.fresh(), values[0].len());
        apart.update_batch(values, &Vec::from_iter(0..rows), kept, rows)?;
        apart.state(EmitTo::All)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![as_bytes(&sketches(&self.emit(emit_to)))?])
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let slots = self.emit(emit_to);
        (self.finish)(&sketches(&slots))
    }

    fn size(&self) -> usize {
        self.bytes()
    }
}

/// For an aggregate without groups, or a window.
pub(super) struct Single<S> {
    group: Groups<S>,
    /// The rows of a frame that slides. A sketch cannot forget, so it is made again from these.
    frame: Option<VecDeque<ArrayRef>>,
}

impl<S: Sketch> Single<S> {
    pub(super) fn new(group: Groups<S>, slides: bool) -> Self {
        Self { group, frame: slides.then(VecDeque::new) }
    }
}

impl<S> fmt::Debug for Single<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Single")
    }
}

impl<S: Sketch> Accumulator for Single<S> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        if let Some(frame) = &mut self.frame {
            frame.push_back(values[0].clone());
        }
        self.group.take_in(self.group.input, &values[0], |_| 0, 1)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        supervision::check()?;
        let (frame, mut leaving) = (self.frame.get_or_insert_default(), values[0].len());
        while leaving > 0
            && let Some(oldest) = frame.pop_front()
        {
            if oldest.len() > leaving {
                frame.push_front(oldest.slice(leaving, oldest.len() - leaving));
            }
            leaving = leaving.saturating_sub(oldest.len());
        }
        self.group = self.group.fresh();
        frame.iter().try_for_each(|rows| self.group.take_in(self.group.input, rows, |_| 0, 1))
    }

    fn supports_retract_batch(&self) -> bool {
        self.frame.is_some()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.group.take_in(Input::Sketches, &states[0], |_| 0, 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::try_from_array(&as_bytes(&self.group.only())?, 0)?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&(self.group.finish)(&self.group.only())?, 0)
    }

    fn size(&self) -> usize {
        let frame = self.frame.as_ref().map_or(0, VecDeque::capacity);
        size_of::<Self>() + self.group.bytes() + frame * size_of::<ArrayRef>()
    }
}
