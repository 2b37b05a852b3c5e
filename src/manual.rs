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
    api: "../docs/api.md",
    bandwidth: "../docs/bandwidth.md",
    changelog: "../CHANGELOG.md",
    crawler: "../docs/crawler.md",
    design: "../docs/design.md",
    extending: "../docs/extending.md",
    formats: "../docs/formats.md",
    glossary: "../docs/glossary.md",
    guarantees: "../docs/guarantees.md",
    login: "../docs/login.md",
    migrating: "../docs/migrating.md",
    performance: "../docs/rustdoc/chart.md" "../docs/performance.md",
    plans: "../docs/plans.md",
    replicas: "../docs/replicas.md",
    testing: "../docs/testing.md",
    upstream: "../docs/upstream.md",
    verification: "../docs/verification.md",
}
