//! A source's offsets, which commit with its rows.

use std::sync::Arc;

use fulmar_catalog::{
    CatalogError, Change, Position, Progress, Source, SourceChange, SourceId, TableId,
};
use fulmar_realtime::{Store, StoreError, Transaction};

use crate::common::*;

const SOURCE: SourceId = SourceId(7);

fn create(table: TableId) -> Transaction {
    Transaction::change(Change::Source(SourceChange::Create(Arc::new(Source {
        id: SOURCE,
        name: "clicks".into(),
        table,
        dead_letters: table,
        options: Arc::default(),
        is_paused: false,
        step: 0,
        position: Position::default(),
        counts: Default::default(),
        advanced_at: None,
        incident: None,
    }))))
}

/// Commits the message at `offset`, as read at a step. Says whether it was taken.
async fn advance(store: &Store, after: u64, offset: i64) -> bool {
    let position = Position { topic_id: Some(1), offsets: [(0, offset + 1)].into() };
    let progress = Progress { position, ..Progress::default() };
    let mut transaction = Transaction::insert(TABLE, batch([offset]));
    transaction.changes.push(Change::Source(SourceChange::Advance {
        source: SOURCE,
        after,
        progress,
    }));
    match store.commit(transaction).await {
        Err(StoreError::Catalog(CatalogError::SourceMoved)) => false,
        outcome => outcome.map(|_| true).unwrap(),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_commit_only_at_the_step_at_which_they_were_read() {
    for place in [Place::folder(), Place::bucket()] {
        let store = place.create().await;
        let created = store.commit(create(TABLE)).await.unwrap();
        let twins = tokio::join!(advance(&store, 0, 0), advance(&store, 0, 0));
        assert!(twins.0 != twins.1);
        checkpoint_and_trim(&store).await;
        assert!(advance(&store, 1, 1).await);
        assert_eq!(store.current().catalog_version, created);
        store.close().await.unwrap();

        let store = place.open().await;
        assert!(!advance(&store, 1, 1).await);
        // Even a reset to the very same offsets overtakes what was read before it.
        let position = store.current().catalog.source(SOURCE).unwrap().position.clone();
        assert_eq!(position.offsets[&0], 2);
        let reset = Change::Source(SourceChange::Reset(SOURCE, position));
        store.commit(Transaction::change(reset)).await.unwrap();
        assert!(!advance(&store, 2, 2).await);
        assert!(advance(&store, 3, 2).await);
        assert_eq!(latest(&store).await, [0, 1, 2]);
    }
}
