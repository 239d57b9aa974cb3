//! Where a node listens, and what it calls itself.

use std::net::{SocketAddr, TcpListener};

use fulmar_realtime::{Result, StoreError};
use url::{Host, Url};

use super::{ClusterOptions, NodeId};

/// A node that has its port and its name, but no database yet.
#[derive(Debug)]
pub struct Berth {
    pub(super) id: NodeId,
    pub(super) listener: TcpListener,
    pub(super) options: ClusterOptions,
}

impl Berth {
    pub fn bind(options: ClusterOptions) -> Result<Self> {
        let address = options.address;
        let is_local = address.ip().to_canonical().is_loopback();
        if !is_local && options.tls.is_none() && !options.allows_plaintext {
            return Err(StoreError::Invalid(format!(
                "other machines can reach {address}, and rows would cross the network unencrypted; \
                 give --tls-cert and --tls-key, or --allow-plaintext if the network is trusted"
            )));
        }
        if [options.patience, options.renewal].iter().any(|time| time.as_millis() < 50) {
            return Err(StoreError::Invalid("a cluster's time limits must be 50ms or more".into()));
        }
        // Checked before the port is taken, and made with the port that was.
        advertised(options.advertise.as_deref(), address)?;
        let bound = TcpListener::bind(address).and_then(|listener| {
            listener.set_nonblocking(true)?;
            Ok((listener.local_addr()?, listener))
        });
        let (bound, listener) = bound.map_err(|cause| {
            let remedy = "give --cluster another address";
            StoreError::Unavailable(format!("cannot listen on {address}: {cause}; {remedy}"))
        })?;
        Ok(Self { id: advertised(options.advertise.as_deref(), bound)?, listener, options })
    }
}

fn advertised(given: Option<&str>, bound: SocketAddr) -> Result<NodeId> {
    let text = given.map_or_else(|| bound.to_string(), str::to_owned);
    let refusal = || {
        StoreError::Invalid(format!(
            "other nodes cannot reach this one at `{text}`; give --advertise this machine's name \
             or address, as HOST or HOST:PORT"
        ))
    };
    // A scheme of our own has no default port to hide.
    let url = Url::parse(&format!("node://{text}")).map_err(|_| refusal())?;
    let host = Host::parse(url.host_str().unwrap_or_default()).map_err(|_| refusal())?;
    let is_anywhere = match &host {
        Host::Domain(_) => false,
        Host::Ipv4(address) => address.is_unspecified(),
        Host::Ipv6(address) => address.is_unspecified(),
    };
    if is_anywhere || text.contains(['/', '@', '?', '#']) {
        return Err(refusal());
    }
    let port = url.port().filter(|port| *port != 0).unwrap_or(bound.port());
    Ok(NodeId::new(format!("{host}:{port}")))
}
