//! Compaction, `ttl`, `compact_with` and `VACUUM`. Their statements are tested in `tests/slt`.

mod aging;
mod background;
mod model;
mod registered;
mod views;

use std::time::Duration;

use fulmar_database::{Database, Options};

use super::Fixture;

/// Background work at once, and files of at most 100 rows.
fn eager() -> Options {
    let mut options = Options::default();
    options.upkeep.interval = Duration::from_millis(2);
    options.write.file_rows_max = 100;
    options
}

fn by_hand() -> Options {
    let mut options = eager();
    options.upkeep.interval = Duration::from_secs(3600);
    options
}

impl Fixture {
    pub(crate) async fn start_again(self, options: Options) -> Self {
        self.database.close().await.unwrap();
        let database = Database::open_with(self.folder.path().join("db"), options).await.unwrap();
        database.become_writer().await.unwrap();
        Self { folder: self.folder, session: database.session(), database }
    }

    pub(crate) async fn run_each(&self, script: &str) {
        for statement in script.split(';') {
            self.run(statement).await;
        }
    }
}
