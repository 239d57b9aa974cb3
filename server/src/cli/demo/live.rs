//! `fulmar demo --console`: serves the web console, and streams rows in until it is stopped.

use std::f64::consts::TAU;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use arrow::util::display::array_value_to_string;
use chrono::Utc;
use fulmar_database::generate_password;
use futures::stream;

use super::Demo;
use crate::cli::serve::Address;
use crate::cli::stop::Requests;
use crate::cli::terminal::note;
use crate::cli::{Failure, Result};
use crate::{Protocol, Server, ServerOptions};

const BATCH_INTERVAL: Duration = Duration::from_millis(200);
/// Few enough that a demo left open overnight takes about a gigabyte.
const MEAN_ROWS_PER_SECOND: f64 = 1500.0;
/// The rate rises and falls, so that the charts have something to show.
const WAVE: Duration = Duration::from_secs(45);

/// The demo has no TLS, so it stays on this machine.
pub(super) fn on_loopback(address: &Address) -> Result<SocketAddr> {
    let advice = "the demo's console listens only on loopback; give --http a port, such as 7480";
    address.0.filter(|it| it.ip().is_loopback()).ok_or_else(|| Failure::Other(advice.to_owned()))
}

impl Demo<'_> {
    pub(super) async fn serve_console(&mut self, address: SocketAddr) -> Result<()> {
        let password = generate_password();
        let options = ServerOptions {
            http: Some(address),
            flight: None,
            postgres: None,
            admin_password: Some(password.clone()),
            shutdown_grace: Duration::from_secs(1),
            ..ServerOptions::default()
        };
        let stop =
            Requests::listen(options.shutdown_grace).map_err(Failure::io("listen for signals"))?;
        let server = Server::start(self.database, options).await?;
        let address = server.address(Protocol::Http).unwrap_or(address);
        let (created, _) = self.timed("CREATE TOKEN demo FOR admin EXPIRES IN '7 days'").await?;
        let token = array_value_to_string(created[0].column(0), 0)?;
        self.say(&format!(
            "\n5. Open the console. Rows keep coming until you press Ctrl-C.\n\n  \
             http://{address}/#token={token}\n\n  \
             That link signs you in. So does the user admin, with the password {password}"
        ))?;
        if let Some(Err(failure)) = stop.first.run_until_cancelled(self.stream()).await {
            // Its user may well have dropped the table.
            note(&format!("The rows have stopped, and the console stays open: {failure}"));
            stop.first.cancelled().await;
        }
        server.shut_down().await;
        Ok(())
    }

    /// Ends only if it fails.
    async fn stream(&mut self) -> Result<()> {
        let started = Instant::now();
        loop {
            let since = Utc::now();
            tokio::time::sleep(BATCH_INTERVAL).await;
            let swell = 1.0 + 0.6 * (TAU * started.elapsed().div_duration_f64(WAVE)).sin();
            let rows = swell * MEAN_ROWS_PER_SECOND * BATCH_INTERVAL.as_secs_f64();
            let batch = self.events.batch(rows as usize, since..Utc::now())?;
            self.session.insert_stream("views", stream::iter([Ok(batch)])).await?;
        }
    }
}
