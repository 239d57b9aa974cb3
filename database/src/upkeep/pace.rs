//! When a copy that is catching up has a table's writes wait, and for how much work.

/// Copying this much takes about as long as the commits of one more round would.
const CAUGHT_UP_BYTES: u64 = 1 << 20;
/// Copying this much takes about a tenth of a second.
const PAUSE_BYTES: u64 = 16 << 20;

#[derive(Debug)]
pub(super) struct Pace {
    /// How far behind it was a round ago.
    behind: u64,
    pause_bytes: Option<u64>,
}

impl Default for Pace {
    fn default() -> Self {
        Self { behind: u64::MAX, pause_bytes: None }
    }
}

impl Pace {
    /// How many bytes to copy while writes wait, or `None` to let them go on for another round.
    ///
    /// Writes wait once little is left, or once rounds no longer gain much on them. Then they go on
    /// between pauses, which double until the copy gains. So it ends however fast they come.
    pub fn pause_for(&mut self, behind: u64) -> Option<u64> {
        let before = std::mem::replace(&mut self.behind, behind);
        self.pause_bytes = match self.pause_bytes {
            None if behind > CAUGHT_UP_BYTES && behind <= before / 4 * 3 => None,
            None => Some(PAUSE_BYTES),
            Some(bytes) if behind >= before => Some(bytes.saturating_mul(2)),
            gaining => gaining,
        };
        self.pause_bytes
    }
}
