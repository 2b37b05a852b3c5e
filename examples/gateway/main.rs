//! An API gateway that limits each `x-api-key` by its tier, or each address without one.
//!
//! ```sh
//! cargo run --release --example gateway --all-features -- --rate 10/s --burst 5
//! cargo run --release --example gateway --all-features -- --config examples/gateway.toml
//! ```

use std::collections::{BTreeMap, HashMap};
use std::error::Error;
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, RwLock};
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::routing::get;
use clap::Parser;
use nextfree::middleware::{ClientAddress, GlobalCap, KeyBy, RateLimitLayer, Tier};
use nextfree::{Bucket, Keyed, Limiter, Policy, Rate};
use serde::Deserialize;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const KEY_HEADER: &str = "x-api-key";
const RELOAD_EVERY: Duration = Duration::from_millis(250);

/// Serves `GET /`, which costs 1 permit, `GET /search`, which costs 3, and `GET /health` for free.
#[derive(Parser)]
struct Options {
    /// Where to listen; port 0 picks a free one
    #[arg(long, default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Each client's rate, unless the file has a [default]
    #[arg(long, default_value = "10/s")]
    rate: Rate,
    /// Each client's burst, unless the file has a [default]
    #[arg(long, default_value_t = 5)]
    burst: u64,
    /// A TOML file of tiers and a global cap, reloaded when it changes
    #[arg(long)]
    config: Option<PathBuf>,
    /// Share the limits with other replicas, at redis://HOST:PORT
    #[cfg(feature = "redis")]
    #[arg(long)]
    redis: Option<String>,
    /// Print the limits and exit
    #[arg(long)]
    check: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    default: Option<Policy>,
    global: Option<Bucket>,
    #[serde(default)]
    tiers: BTreeMap<String, TierConfig>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct TierConfig {
    keys: Secrets,
    limit: Policy,
}

/// Shown neither by `Debug` nor in an error.
#[derive(Deserialize)]
#[serde(untagged, expecting = "keys must be a list of strings")]
enum Secrets {
    List(Vec<String>),
}

impl Secrets {
    fn iter(&self) -> impl Iterator<Item = &String> {
        let Self::List(keys) = self;
        keys.iter()
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} keys", self.iter().count())
    }
}

impl Config {
    fn parse(text: &str) -> Result<Self> {
        // The error's own text would quote the line, with its API keys.
        let config: Self = toml::from_str(text).map_err(|error| {
            let before = &text[..error.span().map_or(0, |span| span.start)];
            format!("line {}: {}", before.matches('\n').count() + 1, error.message())
        })?;
        if config.default.is_none() && config.global.is_none() && config.tiers.is_empty() {
            return Err("the file sets no limit: it needs a [default], a [global] or a tier".into());
        }
        let mut owners = HashMap::new();
        for (name, tier) in &config.tiers {
            if !(1..=100).contains(&name.len()) {
                return Err("a tier's name must be from 1 to 100 bytes long".into());
            }
            if let Some(other) =
                tier.keys.iter().find_map(|key| owners.insert(key, name).filter(|it| *it != name))
            {
                return Err(format!("a key is in both the tiers {other:?} and {name:?}").into());
            }
        }
        Ok(config)
    }
}

/// Where the limits are kept.
enum Backend {
    Embedded,
    #[cfg(feature = "redis")]
    Redis(nextfree::redis::Store),
}

impl Backend {
    #[cfg(not(feature = "redis"))]
    async fn open(_: &Options) -> Result<Self> {
        Ok(Self::Embedded)
    }

    #[cfg(feature = "redis")]
    async fn open(options: &Options) -> Result<Self> {
        let Some(url) = &options.redis else { return Ok(Self::Embedded) };
        let store = nextfree::redis::Store::connect(url).await?;
        let (watched, mut reported) = (store.clone(), None);
        std::thread::spawn(move || {
            loop {
                let outage = watched.outage();
                match &outage {
                    _ if outage == reported => {}
                    Some(cause) => eprintln!("limiting locally, without Redis: {cause}"),
                    None => eprintln!("Redis is back"),
                }
                reported = outage;
                std::thread::sleep(RELOAD_EVERY);
            }
        });
        Ok(Self::Redis(store))
    }

    fn global(&self, cap: Bucket) -> Result<GlobalCap> {
        Ok(match self {
            Self::Embedded => Limiter::new(cap)?.into(),
            #[cfg(feature = "redis")]
            Self::Redis(store) => store.limiter("gateway.global", cap)?.into(),
        })
    }

    /// The old tier with a new policy, or a new one if that is a change that can't be made live.
    #[cfg_attr(not(feature = "redis"), expect(unused_variables, reason = "only Redis needs names"))]
    fn tier(&self, name: &str, old: Option<&Tier>, policy: Policy) -> Result<Tier> {
        Ok(match (old.filter(|old| old.reconfigure(policy).is_ok()), self) {
            (Some(old), _) => old.clone(),
            (None, Self::Embedded) => Keyed::new(policy)?.into(),
            #[cfg(feature = "redis")]
            (None, Self::Redis(store)) => {
                store.keyed(&format!("gateway.tier.{name}"), policy)?.into()
            }
        })
    }
}

/// The limits in force. A reload keeps the state of those that are still there.
struct Limits {
    backend: Backend,
    /// From the command line.
    fallback: Policy,
    default: Tier,
    global: GlobalCap,
    by_name: HashMap<String, Tier>,
    by_key: HashMap<Vec<u8>, Tier>,
}

const NO_CAP: Bucket = Bucket::new(Rate::UNLIMITED, 1);

impl Limits {
    fn new(backend: Backend, fallback: Policy, config: &Config) -> Result<Self> {
        let default = backend.tier("", None, config.default.unwrap_or(fallback))?;
        let global = backend.global(config.global.unwrap_or(NO_CAP))?;
        let (by_name, by_key) = Default::default();
        let mut limits = Self { backend, fallback, default, global, by_name, by_key };
        limits.apply(config)?;
        Ok(limits)
    }

    fn apply(&mut self, config: &Config) -> Result<()> {
        // The one step that a valid file can fail goes first, so that it is applied whole or not at all.
        self.global.reconfigure(config.global.unwrap_or(NO_CAP))?;
        self.default =
            self.backend.tier("", Some(&self.default), config.default.unwrap_or(self.fallback))?;
        let old = std::mem::take(&mut self.by_name);
        self.by_key.clear();
        for (name, TierConfig { keys, limit }) in &config.tiers {
            let tier = self.backend.tier(name, old.get(name), *limit)?;
            self.by_key.extend(keys.iter().map(|key| (key.clone().into_bytes(), tier.clone())));
            self.by_name.insert(name.clone(), tier);
        }
        Ok(())
    }

    fn tier_of(&self, key: Option<&[u8]>) -> Tier {
        key.and_then(|key| self.by_key.get(key)).unwrap_or(&self.default).clone()
    }
}

fn reload_for_ever(path: PathBuf, applied: String, limits: &RwLock<Limits>) {
    let read = || std::fs::read_to_string(&path).map_err(|error| error.to_string());
    let (mut last, mut handled) = (Ok(applied.clone()), Ok(applied));
    loop {
        std::thread::sleep(RELOAD_EVERY);
        let text = read();
        // Only a text that is seen twice, because an editor may be halfway through saving.
        if text == std::mem::replace(&mut last, text.clone()) && text != handled {
            handled = text.clone();
            let config = text.map_err(Into::into).and_then(|text| Config::parse(&text));
            match config.and_then(|config| limits.write().unwrap().apply(&config)) {
                Ok(()) => eprintln!("reloaded {}", path.display()),
                Err(error) => eprintln!("keeping the old limits: {}: {error}", path.display()),
            }
        }
    }
}

async fn run(options: Options) -> Result<()> {
    let load = |path: &PathBuf| {
        let text = std::fs::read_to_string(path)?;
        Result::Ok((Config::parse(&text)?, text))
    };
    let (config, text) = match &options.config {
        Some(path) => load(path).map_err(|error| format!("{}: {error}", path.display()))?,
        None => Default::default(),
    };
    let fallback = Bucket::new(options.rate, options.burst);
    // Checked even where the file takes its place, since a reload can bring it back.
    Limiter::new(fallback)?;
    let limits = Limits::new(Backend::open(&options).await?, fallback.into(), &config)?;
    if options.check {
        println!("{config:#?}");
        return Ok(());
    }

    let address = ClientAddress::from_extension::<ConnectInfo<SocketAddr>>();
    let key = KeyBy::header(KEY_HEADER)?.or(KeyBy::address(address));
    let layer = RateLimitLayer::new(limits.default.clone(), key).global(limits.global.clone());
    let limits = Arc::new(RwLock::new(limits));
    if let Some(path) = options.config {
        let limits = Arc::clone(&limits);
        std::thread::spawn(move || reload_for_ever(path, text, &limits));
    }
    let layer = layer
        .tier(move |request| {
            Some(limits.read().unwrap().tier_of(request.headers.get(KEY_HEADER).map(AsRef::as_ref)))
        })
        .weight(|request| if request.uri.path() == "/search" { 3 } else { 1 })
        .exempt(|request| request.uri.path() == "/health")
        .with_headers();

    let app = Router::new()
        .route("/", get(async || "hello\n"))
        .route("/search", get(async || "nothing found\n"))
        .route("/health", get(async || "ok\n"))
        .layer(layer);
    let listener = tokio::net::TcpListener::bind(options.listen).await?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}

#[tokio::main]
async fn main() -> ExitCode {
    match run(Options::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("gateway: {error}");
            ExitCode::FAILURE
        }
    }
}
