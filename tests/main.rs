mod differential;
mod distributed;
mod nodes;
mod recovery;
mod simulation;
mod slt;
mod text;

/// Those that `FULMAR_SEEDS` names, or else the usual ones.
fn seeds(usual: std::ops::Range<u64>) -> std::ops::Range<u64> {
    let Ok(seeds) = std::env::var("FULMAR_SEEDS") else { return usual };
    let (start, end) = seeds.split_once("..").expect("FULMAR_SEEDS is START..END");
    start.parse().unwrap()..end.parse().unwrap()
}

/// With these, even a lone scan of a few rows goes through all of a shared pass.
const FORCED_SHARING: [(&str, &str); 3] = [
    ("fulmar.crowd_min", "1"),
    ("fulmar.shared_rows_min", "0"),
    ("fulmar.force_query_index", "true"),
];

fn force_sharing(session: &fulmar::Session) {
    FORCED_SHARING.iter().for_each(|(name, value)| session.set(name, value).unwrap());
}
