//! Adds up groups that are kept in layers, such as one layer for each class of a query index.

/// Merges some of the layers of `groups` into `totals`, which is as long as one layer.
pub fn roll_up<T>(
    groups: &[T],
    layers: &[u16],
    mut totals: Vec<T>,
    merge: impl Fn(&mut T, &T),
) -> Vec<T> {
    for &layer in layers {
        let layer = &groups[usize::from(layer) * totals.len()..];
        totals.iter_mut().zip(layer).for_each(|(total, group)| merge(total, group));
    }
    totals
}
