use std::fmt;
use std::io::{self, Cursor, Read};
use std::path::PathBuf;
use std::sync::Arc;

type Opener = dyn Fn() -> io::Result<Box<dyn Read + Send>> + Send + Sync;

/// Bytes that can be read from the start more than once, and a name for messages.
#[derive(Clone)]
pub struct TextFile {
    name: String,
    opener: Arc<Opener>,
}

impl TextFile {
    /// The name's extension also suggests the format.
    pub fn new(
        name: impl Into<String>,
        opener: impl Fn() -> io::Result<Box<dyn Read + Send>> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), opener: Arc::new(opener) }
    }

    pub fn from_path(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self::new(path.display().to_string(), move || Ok(Box::new(std::fs::File::open(&path)?)))
    }

    pub fn from_bytes(name: impl Into<String>, bytes: impl Into<Arc<[u8]>>) -> Self {
        let bytes = bytes.into();
        Self::new(name, move || Ok(Box::new(Cursor::new(Arc::clone(&bytes)))))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The bytes as they are stored, from the start.
    pub fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        (self.opener)()
    }
}

impl fmt::Debug for TextFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("TextFile").field(&self.name).finish()
    }
}
