//! Lists and returns conversations.

use axum::{Json, extract::Path};
use itertools::Itertools;

use crate::{
    query::{self, ConversationDetail, ConversationList, ConversationLookup, ConversationQuery, NO_LABEL, TurnQuery},
    web::{
        context::RequestContext,
        error::{ErrorBody, HttpError, JsonResult},
        params::FilterParams,
    },
};

/// Ranks conversations by their calls that match the period and the filters.
#[utoipa::path(
    get, path = "/api/v1/conversations",
    params(
        FilterParams,
        ("q" = Option<String>, Query, description = "A substring of the id or the app"),
        ("sort" = Option<String>, Query, description = "`cost` (the default), `recent`, `calls`, `avoidable` or `compactions`"),
        ("page" = Option<usize>, Query, description = "The page number, from 1"),
        ("limit" = Option<usize>, Query, description = "The page size: 50 by default, at most 1,000"),
    ),
    responses((status = 200, description = "A page of conversations", body = ConversationList)),
)]
pub async fn list_conversations(request: RequestContext) -> JsonResult<ConversationList> {
    let conversation_query = ConversationQuery::parse(&request.params)?;
    Ok(Json(query::list_conversations(&mut request.open_reader().await?, &request.filter, &conversation_query).await?))
}

/// Returns a whole conversation, turn by turn.
///
/// `app` selects among apps that use the same id. The period and the other filters have no effect.
#[utoipa::path(
    get, path = "/api/v1/conversations/{id}",
    params(
        ("id" = String, Path, description = "The conversation id, percent-encoded"),
        FilterParams,
        ("page" = Option<usize>, Query, description = "The page of `turns`, from 1"),
        ("cursor" = Option<String>, Query, description = "The `next_cursor` field of the previous part"),
    ),
    responses(
        (status = 200, description = "The conversation", body = ConversationDetail),
        (status = 400, description = "Several apps use this id", body = ErrorBody),
        (status = 404, description = "No conversation has this id", body = ErrorBody),
    ),
)]
pub async fn get_conversation(request: RequestContext, Path(id): Path<String>) -> JsonResult<Box<ConversationDetail>> {
    let turn_query = TurnQuery::parse(&request.params)?;
    match query::get_conversation(&mut request.open_reader().await?, &request.filter, &id, turn_query).await? {
        ConversationLookup::Found(detail) => Ok(Json(detail)),
        ConversationLookup::Ambiguous(apps) => {
            let names = apps.iter().map(|app| if app.is_empty() { NO_LABEL } else { app }).join("`, `");
            let message = format!("several apps use the conversation id `{id}`; set `app` to one of `{names}`");
            Err(HttpError::bad_request(message))
        }
        ConversationLookup::NotFound => Err(HttpError::from_missing_conversation(&id)),
    }
}
