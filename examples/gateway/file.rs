//! The gateway's file of limits.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::Path;
use std::sync::RwLock;
use std::time::Duration;

use nextfree::middleware::{GlobalCap, Tier};
use nextfree::{Bucket, Keyed, Limiter, Policy, Rate};
use serde::Deserialize;

use crate::Result;

const RELOAD_EVERY: Duration = Duration::from_millis(250);

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    default: Option<Policy>,
    global: Option<Bucket>,
    #[serde(default)]
    tiers: BTreeMap<String, TierInFile>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TierInFile {
    keys: Secrets,
    limit: Policy,
}

/// Untagged, so that an error doesn't quote them.
#[derive(Deserialize)]
#[serde(untagged, expecting = "keys must be a list of strings")]
enum Secrets {
    List(Vec<String>),
}

impl File {
    fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path)?;
        // The error's own text would quote the line, with its API keys.
        let file: Self = toml::from_str(&text).map_err(|error| {
            let before = &text[..error.span().map_or(0, |span| span.start)];
            format!("line {}: {}", before.matches('\n').count() + 1, error.message())
        })?;
        if file.default.is_none() && file.global.is_none() && file.tiers.is_empty() {
            return Err("the file sets no limit: it needs a [default], a [global] or a tier".into());
        }
        Ok(file)
    }
}

#[derive(PartialEq)]
pub struct Limits {
    pub default: Policy,
    pub global: Bucket,
    pub by_key: HashMap<String, Policy>,
}

impl Limits {
    pub fn load(path: Option<&Path>, fallback: Bucket) -> Result<Self> {
        // Checked even where the file takes its place, since a reload can bring it back.
        Limiter::new(fallback)?;
        let Some(path) = path else { return Self::new(File::default(), fallback) };
        let limits = File::read(path).and_then(|file| Self::new(file, fallback));
        Ok(limits.map_err(|error| format!("{}: {error}", path.display()))?)
    }

    fn new(file: File, fallback: Bucket) -> Result<Self> {
        let default = file.default.unwrap_or(fallback.into());
        let (table, mut by_key) = (Keyed::<()>::new(default)?, HashMap::new());
        for (name, TierInFile { keys: Secrets::List(keys), limit }) in file.tiers {
            // All tiers share a table, so that a key that changes tiers keeps what it has used.
            table.key(&()).with_policy(limit).map_err(|error| format!("tier {name:?}: {error}"))?;
            for key in keys.iter().map(|key| key.trim()) {
                if key.is_empty() || !key.is_ascii() {
                    return Err(
                        format!("tier {name:?} has a key that is empty or not ASCII").into()
                    );
                }
                if by_key.insert(key.to_owned(), limit).is_some_and(|other| other != limit) {
                    return Err(
                        format!("tier {name:?} has a key that is in another tier too").into()
                    );
                }
            }
        }
        Ok(Self { default, global: file.global.unwrap_or(Bucket::new(Rate::UNLIMITED, 1)), by_key })
    }

    /// Changes both or neither.
    fn apply(&self, clients: &Tier, cap: &GlobalCap) -> Result<()> {
        Limiter::new(clients.policy())?.reconfigure(self.default)?;
        cap.reconfigure(self.global)?;
        Ok(clients.reconfigure(self.default)?)
    }
}

/// Shows no key.
impl fmt::Display for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { default, global, by_key } = self;
        write!(f, "default: {default:?}\nglobal: {global:?}\nknown keys: {}", by_key.len())
    }
}

pub fn reload_for_ever(
    path: &Path,
    fallback: Bucket,
    limits: &RwLock<Limits>,
    clients: &Tier,
    cap: &GlobalCap,
) {
    let (mut last, mut handled) = (None, None);
    loop {
        std::thread::sleep(RELOAD_EVERY);
        let bytes = Some(std::fs::read(path).ok());
        // Only a text that is seen twice, because an editor may be halfway through saving.
        if bytes == std::mem::replace(&mut last, bytes.clone()) && bytes != handled {
            handled = bytes;
            let new = Limits::load(Some(path), fallback);
            match new.and_then(|new| new.apply(clients, cap).map(|()| new)) {
                Ok(new) if new == *limits.read().unwrap() => {}
                Ok(new) => {
                    *limits.write().unwrap() = new;
                    eprintln!("reloaded {}", path.display());
                }
                Err(error) => eprintln!("keeping the old limits: {error}"),
            }
        }
    }
}
