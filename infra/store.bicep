// The store alone: a serverless Cosmos DB account, for durable runs from CI with no Function App. See docs/ci.md.

@description('The account\'s name, which is unique in all of Azure.')
@minLength(3)
@maxLength(44)
param name string = 'rollset-${uniqueString(resourceGroup().id)}'

param location string = resourceGroup().location

@description('The object ids of those who start and steer runs: the pipeline\'s identity, and a group for people.')
@minLength(1)
param writers array

@description('The object ids of those who only plan and look, such as the identity for pull requests.')
param readers array = []

module store 'modules/store.bicep' = {
  name: 'rollset-store'
  params: { name: name, location: location, writers: writers, readers: readers }
}

@description('The value of ROLLSET_COSMOS_ENDPOINT.')
output endpoint string = store.outputs.endpoint
