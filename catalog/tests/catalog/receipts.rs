//! How long idempotency keys are remembered, and how they are saved.

use std::time::{Duration, SystemTime};

use fulmar_catalog::*;

const START: SystemTime = SystemTime::UNIX_EPOCH;

fn receipt(number: u64) -> Receipt {
    Receipt { key: ReceiptKey::new(TableId(1), &number.to_string()), contents: 7, rows: number }
}

fn with(count: u64) -> Receipts {
    let mut receipts = Receipts::default();
    (0..count).for_each(|number| receipts.add(&[receipt(number)], Version(number + 1), START));
    receipts
}

#[test]
fn a_key_counts_for_its_table_and_for_a_day() {
    let (mut receipts, later) = (with(20_000), START + RECEIPT_LIFE + Duration::from_secs(1));
    assert_eq!(receipts.bundles().len(), 1);
    for number in [0, 16_383, 16_384, 19_999] {
        let key = receipt(number).key;
        assert_eq!(receipts.find(key, START + RECEIPT_LIFE), Some(receipt(number)));
        assert_eq!(receipts.find(key, later), None);
        assert_eq!(receipts.find(ReceiptKey::new(TableId(2), &number.to_string()), START), None);
    }
    let again = Receipt { rows: 5, ..receipt(0) };
    receipts.add(&[again], Version(20_001), later);
    assert_eq!(receipts.find(again.key, later), Some(again));
    assert!(receipts.bundles().is_empty());
}

#[test]
fn only_the_newest_keys_are_kept() {
    let count = RECEIPTS_KEPT as u64 + 20_000;
    let receipts = with(count);
    assert_eq!(receipts.bundles().len(), 64);
    assert_eq!(receipts.find(receipt(0).key, START), None);
    for number in (20_000..count).step_by(997) {
        assert_eq!(receipts.find(receipt(number).key, START), Some(receipt(number)));
    }
}

#[test]
fn a_checkpoint_only_names_the_bundles() {
    let receipts = with(2 * 16_384 + 1);
    let stored = stored::seal(b"TEST", &StoredReceipts::from(&receipts)).unwrap();
    assert!(stored.len() < 100);
    let loaded = Receipts::from(stored::unseal::<StoredReceipts>(b"TEST", &stored).unwrap());
    let saved: Vec<_> = receipts.bundles().iter().map(|it| it.encode().unwrap().unwrap()).collect();
    assert!(loaded.bundles()[0].load(&saved[1]).is_err());
    loaded.bundles().iter().zip(&saved).for_each(|(bundle, bytes)| bundle.load(bytes).unwrap());
    for number in [0, 20_000, 2 * 16_384] {
        assert_eq!(loaded.find(receipt(number).key, START), Some(receipt(number)));
    }
}
