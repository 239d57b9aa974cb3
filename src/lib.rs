//! A real-time analytical store on Apache DataFusion. Start at [`Database`].

pub use datafusion;
pub use datafusion::arrow;
pub use fulmar_database::*;
pub use fulmar_server::{Protocol, Server, ServerOptions, TlsFiles};
