//! The schemas that a topic's messages name, each fetched once and made whole.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::registry::Found;
use super::{AvroDecoder, Registry, Result};

/// Damaged messages can name any number of ids.
const KEPT_MAX: usize = 1000;
const FETCHES_AT_ONCE: usize = 8;

/// A registry's replica may hear of a new schema after its first message has arrived.
const REPLICA_DELAY: Duration = Duration::from_millis(500);
/// For this long, an id that is missing is not asked for again.
const MISSING_LIFE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Schemas {
    /// A decoder, or why there can be none.
    known: HashMap<u32, Result<AvroDecoder, String>>,
    missing_since: HashMap<u32, Instant>,
}

impl Schemas {
    /// Fetches those that are new. It fails only if the registry does not say what it has.
    pub async fn learn(&mut self, registry: &Registry, mut ids: BTreeSet<u32>) -> Result<()> {
        self.missing_since.retain(|_, since| since.elapsed() < MISSING_LIFE);
        if self.known.len() > KEPT_MAX {
            self.known.retain(|id, _| ids.contains(id));
        }
        ids.retain(|id| !self.known.contains_key(id) && !self.missing_since.contains_key(id));
        self.fetch(registry, &mut ids).await?;
        if !ids.is_empty() {
            tokio::time::sleep(REPLICA_DELAY).await;
            self.fetch(registry, &mut ids).await?;
        }
        self.missing_since.extend(ids.into_iter().map(|id| (id, Instant::now())));
        Ok(())
    }

    /// The decoder of a schema that was among the last to be learned, or why there is none.
    pub fn decoder(&mut self, id: u32) -> Result<&mut AvroDecoder, String> {
        match self.known.get_mut(&id) {
            Some(Ok(decoder)) => Ok(decoder),
            Some(Err(problem)) => Err(format!("schema {id} cannot be used: {problem}")),
            None => Err(format!("the registry has no schema {id}")),
        }
    }

    /// Leaves the ids that are missing.
    async fn fetch(&mut self, registry: &Registry, ids: &mut BTreeSet<u32>) -> Result<()> {
        let fetches = stream::iter(ids.clone())
            .map(|id| async move { registry.fetch(id).await.map(|found| (id, found)) });
        let mut fetches = fetches.buffer_unordered(FETCHES_AT_ONCE);
        while let Some((id, found)) = fetches.try_next().await? {
            if let Some(found) = found {
                self.known.insert(id, whole(found).and_then(|text| AvroDecoder::new(id, text)));
                ids.remove(&id);
            }
        }
        Ok(())
    }
}

/// The text of a schema that refers to no other.
fn whole(Found { text, format, mut referenced }: Found) -> Result<String, String> {
    if let Some(format) = format.filter(|format| format != "AVRO") {
        return Err(format!("it is {format}, not Avro"));
    }
    let mut schema = parse(&text)?;
    complete(&mut schema, "", &mut referenced, 0)?;
    Ok(schema.to_string())
}

fn parse(text: &str) -> Result<Value, String> {
    serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))
}

/// Puts each referenced schema where its name is first used.
fn complete(
    schema: &mut Value,
    namespace: &str,
    referenced: &mut HashMap<String, String>,
    depth: usize,
) -> Result<(), String> {
    // The JSON parser's own limit, which references would otherwise get round.
    if depth > 128 {
        return Err("it nests too deeply".into());
    }
    match schema {
        Value::String(name) => {
            let in_namespace = referenced.remove(&format!("{namespace}.{name}"));
            if let Some(text) = in_namespace.or_else(|| referenced.remove(name.as_str())) {
                *schema = parse(&text)?;
                complete(schema, "", referenced, depth + 1)?;
            }
        }
        Value::Array(parts) => {
            for part in parts {
                complete(part, namespace, referenced, depth + 1)?;
            }
        }
        Value::Object(members) => {
            let text = |key: &str| members.get(key).and_then(Value::as_str);
            let full_name = text("name").and_then(|name| name.rsplit_once('.'));
            let own = full_name.map(|(namespace, _)| namespace).or(text("namespace"));
            let namespace = own.unwrap_or(namespace).to_owned();
            let short_name = full_name.map(|(_, name)| Value::from(name));
            // The decoder would give 16 bytes, and a UUID's column is text.
            if text("logicalType") == Some("uuid") && text("type") == Some("string") {
                members.remove("logicalType");
            }
            // It finds a type again only if that was given its namespace apart.
            if let Some(name) = short_name {
                members.insert("name".into(), name);
                members.insert("namespace".into(), namespace.as_str().into());
            }
            for key in ["type", "fields", "items", "values"] {
                if let Some(part) = members.get_mut(key) {
                    complete(part, &namespace, referenced, depth + 1)?;
                }
            }
        }
        _ => {}
    }
    Ok(())
}
