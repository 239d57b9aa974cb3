//! The real S3 server that `scripts/with-s3` starts.

use std::sync::Arc;

use object_store::ObjectStore;
use object_store::aws::AmazonS3Builder;
use object_store::client::SpawnedReqwestConnector;
use object_store::prefix::PrefixStore;
use tokio::runtime::Handle;

/// An empty part of its bucket, or `None` if there is no server.
pub fn new_prefix() -> Option<Arc<dyn ObjectStore>> {
    let Ok(endpoint) = std::env::var("FULMAR_TEST_S3") else {
        eprintln!("skipped: run it under scripts/with-s3");
        return None;
    };
    let bucket = AmazonS3Builder::new()
        .with_endpoint(endpoint)
        .with_allow_http(true)
        // Or a frozen `Process` would hold up the connections that it had made.
        .with_http_connector(SpawnedReqwestConnector::new(Handle::current()))
        .with_region("us-east-1")
        .with_bucket_name("fulmar")
        .with_access_key_id("made-up")
        .with_secret_access_key("made-up");
    let prefix = format!("{:032x}", rand::random::<u128>());
    Some(Arc::new(PrefixStore::new(bucket.build().unwrap(), prefix)))
}
