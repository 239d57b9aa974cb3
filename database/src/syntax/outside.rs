//! Tells the checks of a query, deep within the parser, of the functions that come from outside.

use std::cell::RefCell;
use std::sync::Arc;

use crate::Outside;

thread_local! {
    static OUTSIDE: RefCell<Option<Arc<Outside>>> = const { RefCell::new(None) };
}

/// Runs `parse` with these functions known.
pub(crate) fn knowing<T>(outside: Option<Arc<Outside>>, parse: impl FnOnce() -> T) -> T {
    struct Restore(Option<Arc<Outside>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            OUTSIDE.set(self.0.take());
        }
    }
    let _restore = Restore(OUTSIDE.replace(outside));
    parse()
}

/// Whether it is an aggregate function from outside, or a window function if that will do.
pub(super) fn takes_clause(name: &str, suits_window: bool) -> bool {
    OUTSIDE.with_borrow(|outside| {
        outside.as_ref().is_some_and(|outside| {
            let windows = outside.window_functions.keys().filter(|_| suits_window);
            let mut names = outside.aggregate_functions.keys().chain(windows);
            names.any(|known| known.eq_ignore_ascii_case(name))
        })
    })
}
