//! The manual. Its pages are listed in order on [the crate's page](crate#manual).

// In Markdown a label's first definition wins, so `docs/rustdoc` overrides the pages' links to files.
macro_rules! pages {
    ($($name:ident: $($file:literal)+,)*) => {$(
        #[doc = include_str!("../docs/rustdoc/links.md")]
        $(#[doc = include_str!($file)])+
        pub mod $name {}
    )*};
}

pages! {
    adaptive: "../docs/adaptive.md",
    changelog: "../CHANGELOG.md",
    configuration: "../docs/configuration.md",
    design: "../docs/design.md",
    guarantees: "../docs/guarantees.md",
    keys: "../docs/keys.md",
    middleware: "../docs/middleware.md",
    migrating: "../docs/migrating.md",
    pacing: "../docs/pacing.md",
    performance: "../docs/rustdoc/chart.md" "../docs/performance.md",
    redis: "../docs/redis.md",
    shares: "../docs/shares.md",
    verbs: "../docs/verbs.md",
    verification: "../docs/verification.md",
    windows: "../docs/windows.md",
}
