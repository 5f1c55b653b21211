param name string
param location string
param writers array
param readers array = []

resource account 'Microsoft.DocumentDB/databaseAccounts@2024-05-15' = {
  name: name
  location: location
  kind: 'GlobalDocumentDB'
  properties: {
    databaseAccountOfferType: 'Standard'
    capabilities: [{ name: 'EnableServerless' }]
    locations: [{ locationName: location, failoverPriority: 0 }]
    // With anything less, a worker could read an old checkpoint, or two could both win a claim.
    consistencyPolicy: { defaultConsistencyLevel: 'Strong' }
    enableMultipleWriteLocations: false
    backupPolicy: { type: 'Continuous', continuousModeProperties: { tier: 'Continuous7Days' } }
    disableLocalAuth: true
    minimalTlsVersion: 'Tls12'
  }

  resource database 'sqlDatabases' = {
    name: 'rollset'
    properties: { resource: { id: 'rollset' } }

    resource targets 'containers' = {
      name: 'targets'
      properties: {
        resource: {
          id: 'targets'
          // Version 1 reads only the first 101 bytes of a key, which every set of a group has in common.
          partitionKey: { kind: 'Hash', version: 2, paths: ['/target'] }
          // Nothing expires but a document that asks to, as old history does.
          defaultTtl: -1
          // `id` is always indexed, and may not be listed.
          indexingPolicy: {
            indexingMode: 'consistent'
            includedPaths: [{ path: '/target/?' }, { path: '/due/?' }, { path: '/position/?' }, { path: '/run/?' }]
            excludedPaths: [{ path: '/*' }]
          }
        }
      }
    }
  }
}

// Cosmos DB's own Data Contributor and Data Reader, which are no part of Azure RBAC.
var contributor = '00000000-0000-0000-0000-000000000002'
var reader = '00000000-0000-0000-0000-000000000001'
var principals = union(writers, readers)

// The account takes one change at a time. The scope is the account, since the client also reads its properties.
@batchSize(1)
resource access 'Microsoft.DocumentDB/databaseAccounts/sqlRoleAssignments@2024-05-15' = [
  for principal in principals: {
    parent: account
    name: guid(account.id, principal)
    dependsOn: [account::database::targets]
    properties: {
      principalId: principal
      roleDefinitionId: '${account.id}/sqlRoleDefinitions/${contains(writers, principal) ? contributor : reader}'
      scope: account.id
    }
  }
]

output endpoint string = account.properties.documentEndpoint
