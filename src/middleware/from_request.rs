//! The closures that users give to a layer and its rules.

use std::sync::Arc;

use http::request::Parts;

/// Something worked out from the head of each request.
pub(super) type FromRequest<T> = Arc<dyn Fn(&Parts) -> T + Send + Sync>;
