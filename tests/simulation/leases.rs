//! A lease that is being renewed is never taken over.

use fulmar::{Database, ErrorKind, Options};
use futures::FutureExt;

use super::alone;
use super::cluster::Cluster;
use super::medium::Medium;
use super::world::World;

#[test]
fn a_slow_reply_does_not_make_a_lease_look_over() {
    alone(|| {
        let cluster = Cluster::new(World::new(0), Medium::new(false, None), 2, Options::default());
        let lead = |db: Database| async move { db.become_writer().await }.boxed();
        let script = async {
            cluster.call(0, lead).await.unwrap().unwrap();
            *cluster.site.freeze_after.lock() = Some("get leases/");
            assert_eq!(cluster.call(1, lead).await.unwrap().unwrap_err().kind(), ErrorKind::Locked);
            assert!(cluster.site.freeze_after.lock().is_none());
        };
        cluster.run(script.boxed_local());
    });
}
