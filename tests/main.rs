mod differential;
mod distributed;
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
