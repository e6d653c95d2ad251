use crate::store;

/// A parameter that cannot be used. The message is for the person who gave it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidParameter(pub String);

/// The error of a query whose parameters can turn out to be invalid while it runs.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    InvalidParameter(#[from] InvalidParameter),
    #[error(transparent)]
    Store(#[from] store::Error),
}
