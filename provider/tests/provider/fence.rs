//! Which URLs a fence lets through. Local paths are tested through SQL, in the database's crate.

use std::sync::Arc;

use fulmar_exec::files::Address;
use fulmar_provider::{Fence, WriteOptions};
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;

use crate::harness::Fixture;

fn fence(allowed: &[&str], protected: &[&str]) -> Fence {
    let parse = |texts: &[&str]| Vec::from_iter(texts.iter().map(|it| Address::parse(it).unwrap()));
    Fence::new(&parse(allowed), &parse(protected))
}

/// Only text is compared here: no request is made.
#[test]
fn urls_are_compared_by_whole_names() {
    let allowed = ["s3://logs/in", "gs://all", "https://files.test/in/", "http://keyed.test/?k=1"];
    let fence = fence(&allowed, &["gs://all/db"]);
    let cases = [
        ("s3://logs/in/a.csv", true),
        ("S3A://logs//in/a.csv", true),
        ("s3://logs/in2/a.csv", false),
        ("s3://logs2/in/a.csv", false),
        ("s3://logs/in/../a.csv", false),
        ("s3://logs/a.csv", false),
        ("gs://logs/in/a.csv", false),
        ("az://logs/in/a.csv", false),
        ("gs://all/db2/a.csv", true),
        ("gs://all/db/log/1", false),
        ("gs://all//db/log/1", false),
        ("gs://all/./db/log/1", false),
        ("https://files.test/in/a.csv?signature=1", true),
        ("https://FILES.test:443/in/a%20b.csv", true),
        ("http://files.test/in/a.csv", false),
        ("https://files.test:444/in/a.csv", false),
        ("https://files.test.other.test/in/a.csv", false),
        ("https://files.test@other.test/in/a.csv", false),
        ("https://files.test/in2/a.csv", false),
        ("https://files.test/in/../a.csv", false),
        ("https://files.test/in/%2e%2e/a.csv", false),
        ("https://files.test/in/..%2fa.csv", false),
        ("https://files.test/in/..%5ca.csv", false),
        ("https://files.test/in/..;/a.csv", false),
        ("http://keyed.test/a.csv?k=1", true),
        ("http://keyed.test/a.csv?k=2", false),
    ];
    for (url, is_admitted) in cases {
        assert_eq!(fence.admits(&Address::parse(url).unwrap()), is_admitted, "{url}");
    }
}

#[tokio::test]
async fn a_listing_of_a_bucket_stays_within_the_fence() {
    let mut tables = Fixture::new(WriteOptions::default()).await.tables;
    let bucket = Arc::new(InMemory::new());
    tables.storage.files.stores().register("s3://made-up", bucket.clone());
    for key in ["in/a.csv", "in/db/b.csv", "in2/c.csv"] {
        bucket.put(&key.into(), "n\n1".into()).await.unwrap();
    }
    tables.requester.fence = Some(Arc::new(fence(&["s3://made-up/in"], &["s3://made-up/in/db"])));
    for pattern in ["s3://made-up/in", "s3://made-up/in/**/*.csv"] {
        let found = tables.find_files(&[pattern.into()]).await.unwrap();
        let found = Vec::from_iter(found.iter().map(|file| file.address.to_string()));
        assert_eq!(found, ["s3://made-up/in/a.csv"]);
    }
    for pattern in ["s3://made-up/in*/*.csv", "s3://made-up/in2", "s3://made-up/in/db/*"] {
        let refusal = tables.find_files(&[pattern.into()]).await.unwrap_err().to_string();
        assert!(refusal.contains("--allow-path"), "{refusal}");
    }
}
