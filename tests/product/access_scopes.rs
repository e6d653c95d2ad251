//! A reader with a restricted access scope sees only that scope's calls, whatever the filter.

use serde_json::json;
use tollbook::{
    domain::LabelKey,
    jobs,
    query::{
        self, AccessScope, CallCursor, ConversationOrder, ConversationQuery, Filter, Group, LabelFilter, LedgerReader,
    },
};

use crate::harness::*;

/// Enough that the conversation ranking uses its indexes for the scope, and the calls for a narrow filter.
const CALLS_PER_TEAM: usize = 3200;

#[test]
fn a_restricted_reader_sees_no_call_of_another_team() {
    let ledger = Ledger::new();
    // Both teams take part in the same conversations.
    let build_team_call = |index: usize| {
        let team = ["care", "sales"][index % 2];
        let labels =
            json!({"app": "shop", "user": team, "conversation_id": format!("c{}", index / 4), "tags": {"team": team}});
        build_call_with(index, labels)
    };
    ledger.import_log(to_json_lines((0..2 * CALLS_PER_TEAM).map(build_team_call)));
    let team_key = LabelKey::Tag("team".into());
    let scope = AccessScope { labels: vec![LabelFilter::new(team_key.clone(), "care")] };

    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let store = jobs::open_store(&ledger.database.location).await.unwrap();
        let mut reader = LedgerReader::open(&store, scope).await.unwrap();
        let all = Filter::default();

        let by_user = query::get_report(&mut reader, &all, &[Group::Label(LabelKey::User)]).await.unwrap();
        assert_eq!(by_user.rows.keys().map(|keys| keys[0].as_text()).collect::<Vec<_>>(), ["care"]);
        assert_eq!(
            by_user.total.cost_usd.to_string(),
            compute_call_cost(CALLS_PER_TEAM as u64).normalize().to_string()
        );
        let other_team = all.with_label(team_key, "sales");
        assert_eq!(query::get_total(&mut reader, &other_team).await.unwrap().calls, 0);

        let calls = CallCursor::new(&reader, &all).fetch_calls(&mut reader, 3 * CALLS_PER_TEAM).await.unwrap();
        assert_eq!(calls.len(), CALLS_PER_TEAM);
        assert!(calls.iter().all(|record| record.call.labels.user == "care"));

        let top = ConversationQuery::new(ConversationOrder::Cost, 5);
        for (filter, expected_count) in [(all.clone(), 5), (all.with_label(LabelKey::Conversation, "c7"), 1)] {
            let list = query::list_conversations(&mut reader, &filter, &top).await.unwrap();
            assert_eq!(
                list.conversations.iter().map(|summary| summary.calls).collect::<Vec<_>>(),
                vec![2; expected_count]
            );
        }
        drop(reader);
        store.close().await;
    });
}
