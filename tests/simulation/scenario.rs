//! One run: what its seed chooses, the troubles that it meets, and the checks at its end.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use fulmar::{Database, Options, Thoroughness};
use futures::FutureExt;
use futures::future::{join, join_all, join3};

use super::clients::{Clients, ERASE, WRITERS};
use super::cluster::Cluster;
use super::ledger::Ledger;
use super::medium::{Defect, Medium};
use super::model::{Edit, Verdict};
use super::process::Hazards;
use super::table::{EXPIRING_WRITER, Table};
use super::world::World;

const SECOND: Duration = Duration::from_secs(1);
/// Longer than any stall, freeze, lease or grace.
const SETTLING_TIME: Duration = Duration::from_secs(90);

/// Sizes at which a few dozen rows are flushed, split and merged.
fn small_options(world: &World) -> Options {
    let mut options = Options::default();
    options.set("datafusion.execution.target_partitions", "1").unwrap();
    // Without a cache, a file that is wrongly deleted is missed.
    options.cache_bytes = world.pick(&[0, 0, 1 << 20]);
    options.store.memtable_bytes_max = world.pick(&[2000, 1 << 20, 1 << 20]);
    options.store.lease = SECOND * world.pick(&[6, 15]);
    options.upkeep.flush_bytes = world.pick(&[1, 1000, 1 << 20]);
    options.upkeep.flush_age = SECOND * world.pick(&[5, 600]);
    options.upkeep.cold_after = SECOND * world.pick(&[3, 3600]);
    options.upkeep.grace = SECOND * world.pick(&[5, 40]);
    options.upkeep.orphan_age = SECOND * world.pick(&[3, 60]);
    options.upkeep.interval = SECOND * world.pick(&[1, 4]);
    options.write.logged_bytes_max = world.pick(&[1000, 1 << 20]);
    options.write.file_rows_max = world.pick(&[24, 1000]);
    options
}

pub fn is_in_a_folder(seed: u64) -> bool {
    seed.is_multiple_of(2)
}

fn prepare(seed: u64, world: &Arc<World>, defect: Option<Defect>) -> (Cluster, Table) {
    let medium = Medium::new(is_in_a_folder(seed), defect);
    let mut options = small_options(world);
    options.store.is_clustered = seed % 4 >= 2;
    let size = world.pick(if options.store.is_clustered { &[2, 2, 3, 3] } else { &[1, 2, 2, 2] });
    let cluster = Cluster::new(world.clone(), medium, size, options);
    let layouts = ["", "sort_by = 'id'", "sort_by = 'value', partition_by = 'bucket(2, id)'"];
    let (expires, transforms) = (world.chance(0.25), world.chance(0.25));
    let table = Table { layout: world.pick(&layouts), expires, transforms };
    let hazards = Hazards {
        failure: world.pick(&[0.0, 0.005, 0.02, 0.05]),
        crash: world.pick(&[0.0, 0.002, 0.006]),
        freeze: world.pick(&[0.0, 0.002, 0.01]),
        stall: world.pick(&[0.0, 0.01, 0.05]),
    };
    let (is_folder, processes) = (cluster.site.medium.is_folder, cluster.size());
    world.note(format_args!("folder: {is_folder}, processes: {processes}, {table:?}, {hazards:?}"));
    *cluster.site.hazards.lock() = hazards;
    (cluster, table)
}

/// Writers that each have rows of their own in one table.
pub fn write_rows(seed: u64, world: &Arc<World>, defect: Option<Defect>) {
    let (cluster, table) = prepare(seed, world, defect);
    let clients = Clients::new(&cluster, table);
    let run = async {
        clients.insist(&table.create()).await;
        clients.set_retention().await;
        let writers = join_all((0..WRITERS).map(|writer| clients.write(writer, 5)));
        let work = join3(
            writers,
            join(clients.keep_reading(4), clients.keep_reading(4)),
            clients.operate(&["CHECKPOINT", "CHECKPOINT", "OPTIMIZE TABLE t", "VACUUM", ERASE], 4),
        );
        amid_trouble(&clients, work).await;
        read_rows_again(&clients).await;
        verify(&clients).await;
    };
    cluster.run(run.boxed_local());

    let mut history = clients.history.take();
    // A write in doubt can be read and then vanish, but only if its sync fails, taking it back fails
    // too, and the power is cut before the next leader writes it again.
    history.reads.retain(|read| read.ticks.start > cluster.last_relapse.get());
    history.check();
}

/// Transactions that move amounts between two tables.
pub fn move_amounts(seed: u64, world: &Arc<World>, defect: Option<Defect>) {
    let (cluster, table) = prepare(seed, world, defect);
    let clients = Clients::new(&cluster, table);
    let ledger = Ledger::new(&clients);
    let run = async {
        ledger.create().await;
        clients.set_retention().await;
        amid_trouble(&clients, ledger.work()).await;
        ledger.read_all().await;
        for sql in ["OPTIMIZE TABLE accounts", "OPTIMIZE TABLE totals", ERASE] {
            clients.execute(sql).await.unwrap().unwrap();
        }
        verify(&clients).await;
    };
    cluster.run(run.boxed_local());
    ledger.check(cluster.last_relapse.get());
}

/// Does the work, and then lets the faults stop.
async fn amid_trouble(clients: &Clients<'_>, work: impl Future) {
    let is_over = Cell::new(false);
    join(work.map(|_| is_over.set(true)), make_trouble(clients, &is_over)).await;
    recover(clients).await;
}

async fn make_trouble(clients: &Clients<'_>, is_over: &Cell<bool>) {
    let (cluster, world, medium) = (clients.cluster, clients.world, &clients.cluster.site.medium);
    for _ in 0..world.within(0..4) {
        join(clients.pause(), clients.pause()).await;
        let slot = world.pick(&[clients.leader.get(), world.within(0..cluster.size())]);
        let Some(process) = cluster.process(slot).filter(|_| !is_over.get()) else { continue };
        match world.within(0..6) {
            0 => {
                process.note("is killed");
                process.kill();
            }
            1 => {
                clients.call(slot, "close", |db| async move { db.close().await }.boxed()).await;
                process.kill();
                clients.leader.set(world.within(0..cluster.size()));
            }
            2 | 3 if medium.is_folder => cluster.cut_power().await,
            4 if medium.is_folder => {
                world.note("the disk fills");
                medium.leave_free(world.pick(&[0, 100, 3000]));
                join(clients.pause(), clients.pause()).await;
                medium.capacity_bytes.lock().take();
            }
            _ => {
                process.freeze(world.within(Duration::ZERO..SECOND * 30));
                clients.leader.set(world.within(0..cluster.size()));
            }
        }
    }
}

/// Once the faults stop, some process can lead.
async fn recover(clients: &Clients<'_>) {
    let (cluster, world) = (clients.cluster, clients.world);
    world.note("the faults stop");
    *cluster.site.hazards.lock() = Hazards::default();
    if cluster.site.medium.is_folder && world.chance(0.5) {
        cluster.cut_power().await;
    }
    world.sleep(SETTLING_TIME).await;
    let lead = |db: Database| async move { db.become_writer().await }.boxed();
    let mut leader = None;
    for slot in 0..cluster.size() {
        if leader.is_none() && matches!(clients.call(slot, "lead", lead).await, Some(Ok(()))) {
            leader = Some(slot);
        }
    }
    clients.leader.set(leader.expect("no process can lead"));
}

async fn read_rows_again(clients: &Clients<'_>) {
    let (cluster, table) = (clients.cluster, clients.table);
    let last = clients.record(1, vec![Edit::Insert(1000..1001)], None).await;
    assert_eq!(last, Some(Verdict::Acknowledged(1)), "writing does not recover");
    for sql in ["OPTIMIZE TABLE t", "VACUUM RETAIN 0 HOURS"] {
        clients.execute(sql).await.unwrap().unwrap();
    }
    if table.expires {
        let left =
            clients.execute(&format!("DELETE FROM t WHERE writer = {EXPIRING_WRITER}")).await;
        assert_eq!(left.unwrap().unwrap(), 0, "rows have not expired");
    }
    let passes = i64::from(table.transforms);
    for slot in 0..cluster.size() {
        assert!(clients.read(slot, passes..passes + 1).await, "reading does not recover");
    }
}

/// Storage holds just what the catalog names.
async fn verify(clients: &Clients<'_>) {
    let verify = |db: Database| async move { db.verify(Thoroughness::Contents).await }.boxed();
    let report = clients.call(clients.leader.get(), "verify", verify).await.unwrap().unwrap();
    assert!(report.is_sound() && report.orphaned == 0, "{report}");
}
