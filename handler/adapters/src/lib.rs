//! rollset's clients for ARM, Cosmos DB, Service Bus, Key Vault and SQLite.
