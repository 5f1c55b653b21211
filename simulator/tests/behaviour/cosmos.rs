//! Microsoft's own Cosmos DB client, against the served emulator.

use std::sync::Arc;

use azure_core::credentials::{AccessToken, TokenCredential, TokenRequestOptions};
use azure_core::time::OffsetDateTime;
use azure_data_cosmos::{AccountReference, CosmosClient, RoutingStrategy};
use rollset_simulator::{Audience, Settings, Simulator};
use serde_json::{Value, json};

#[derive(Debug)]
struct Credential(Arc<Simulator>);

#[async_trait::async_trait]
impl TokenCredential for Credential {
    async fn get_token(
        &self,
        scopes: &[&str],
        _: Option<TokenRequestOptions<'_>>,
    ) -> azure_core::Result<AccessToken> {
        let audience = Audience::of(scopes[0].trim_end_matches(".default")).unwrap();
        let token = self.0.with_azure(|azure, now| azure.issue_token(now, audience));
        Ok(AccessToken::new(
            token.secret,
            OffsetDateTime::from_unix_timestamp(token.expires_at.as_second()).unwrap(),
        ))
    }
}

#[tokio::test]
async fn one_client_reads_what_another_wrote_and_the_text_shows_in_the_traffic() {
    assert!(
        std::env::var_os("COSMOS_DISABLE_IMDS").is_some(),
        "the client would probe the VM metadata address"
    );
    let simulator = Arc::new(Simulator::start(Settings::quick()).await.unwrap());
    let connect = async || {
        let endpoint = simulator.cosmos_endpoint().parse().unwrap();
        let account =
            AccountReference::with_credential(endpoint, Arc::new(Credential(Arc::clone(&simulator))));
        let client =
            CosmosClient::builder().build(account, RoutingStrategy::ProximityTo("West Europe".into()));
        Box::pin(client)
            .await
            .unwrap()
            .database_client("rollset")
            .container_client("targets", None)
            .await
            .unwrap()
    };
    let (writer, reader) = (Box::pin(connect()).await, Box::pin(connect()).await);

    let notes = [
        "Marker-Passw0rd!",
        "plain lower case marker",
        "0123456789abcdef0123456789abcdef",
        "TWFya2VyLWN1c3RvbS1kYXRhLXRleHQtbG9uZy1lbm91Z2gtdG8tYmUtcGFja2VkLWJ5LW\
         FuLWVuY29kZXItYW5kLXRoZW4tc29tZS1tb3JlLXRvLWJlLXN1cmU=",
    ];
    let item = json!({ "id": "state", "target": "web", "notes": notes });
    Box::pin(writer.create_item("web", "state", &item, None)).await.unwrap();
    let read: Value = Box::pin(reader.read_item("web", "state", None)).await.unwrap().into_model().unwrap();
    assert_eq!(read["notes"], item["notes"]);
    // The client sends a binary encoding of JSON. A scan for secrets is worthless if that hides text.
    let traffic = String::from_utf8_lossy(&simulator.cosmos_traffic()).into_owned();
    for note in notes {
        assert!(traffic.contains(note), "{note}");
    }
}
