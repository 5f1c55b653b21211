// Everything that a hosted rollset needs but its code and its event subscriptions. deploy.sh does all three.

@description('The start of each name. A hash of the resource group follows it.')
@minLength(3)
@maxLength(10)
param prefix string = 'rollset'

@description('A region that has Flex Consumption.')
param location string = resourceGroup().location

@description('Where rollset may create and roll sets: /subscriptions/ID or /subscriptions/ID/resourceGroups/NAME.')
@minLength(1)
param managedScopes array

@description('Other scopes, with the subnets, load balancers, identities or images that those sets refer to.')
param sharedScopes array = []

@description('The ids of resource groups whose galleries start a campaign when they gain an image version.')
param galleryGroups array = []

@description('The ids of the vaults whose secrets requests may name. They must use Azure RBAC.')
param allowedVaults array = []

@description('What the URL of a check, a drain hook or a receiver of notifications may start with.')
param allowedUrls array = []

@description('The managed subscriptions and resource groups in whose guests a `command` check may run a script, as root.')
param commandScopes array = []

@description('Whether requests may delete or replace a set.')
param allowDelete bool = false

@description('Whether the identity may also manage groups of plain VMs, with their disks, NICs and addresses.')
param vmGroups bool = false

@description('The client id of the Entra application whose roles callers hold.')
param clientId string

@description('The client ids of the service principals and managed identities that may call the API.')
param allowedClients array = []

@description('Whether one instance is kept running, at a price, so that no step waits for the app to start.')
param alwaysReady bool = false

@description('Who hears of alerts.')
param alertEmails array = []

@description('How long a row of history is kept. With 0, for ever.')
@minValue(0)
@maxValue(18250)
param historyDays int = 400

@description('Further app settings, such as ROLLSET_NOTIFY_URL. Give a secret as a Key Vault reference.')
param extraSettings object = {}

@description('The name and location of the vault that the group already has, which deploy.sh finds out.')
param existingVault object = {}

@description('Only for a vault that has no sealing key yet, which deploy.sh finds out. Empty leaves the key alone.')
@secure()
param firstSealingKey string = ''

var hash = uniqueString(resourceGroup().id)
var name = '${prefix}-${hash}'
var actions = loadJsonContent('actions.json')

// User-assigned, so that its roles are in place before the app starts, and outlive the app.
resource identity 'Microsoft.ManagedIdentity/userAssignedIdentities@2023-01-31' = {
  name: name
  location: location
}

module monitoring 'modules/monitoring.bicep' = {
  name: 'rollset-monitoring'
  params: { name: name, location: location, principalId: identity.properties.principalId, emails: alertEmails }
}

module store 'modules/store.bicep' = {
  name: 'rollset-store'
  params: { name: name, location: location, writers: [identity.properties.principalId] }
}

module queues 'modules/queues.bicep' = {
  name: 'rollset-queues'
  params: {
    name: name
    location: location
    principalId: identity.properties.principalId
    actionGroupId: monitoring.outputs.actionGroupId
  }
}

module vault 'modules/vault.bicep' = {
  name: 'rollset-vault'
  params: {
    name: existingVault.?name ?? name
    location: existingVault.?location ?? location
    principalId: identity.properties.principalId
    firstSealingKey: firstSealingKey
  }
}

// Two accounts, because Event Grid writes to one, and whoever can write to the other can replace the code.
module appStorage 'modules/storage.bicep' = {
  name: 'rollset-app-storage'
  params: { name: 'rollsetapp${hash}', location: location, container: 'package' }
}

module eventStorage 'modules/storage.bicep' = {
  name: 'rollset-event-storage'
  params: { name: 'rollsetevt${hash}', location: location, container: 'dead-events' }
}

var vaultUrls = map(allowedVaults, id => 'https://${last(split(id, '/'))}${environment().suffixes.keyvaultDns}')

var settings = {
  AZURE_CLIENT_ID: identity.properties.clientId
  COSMOS_DISABLE_IMDS: '1'
  ROLLSET_ARM_ENDPOINT: environment().resourceManager
  ROLLSET_COSMOS_ENDPOINT: store.outputs.endpoint
  ROLLSET_SERVICEBUS_ENDPOINT: queues.outputs.endpoint
  ROLLSET_SEALING_KEY: vault.outputs.keyReference
  ROLLSET_HISTORY_RETENTION: historyDays == 0 ? '' : '${historyDays}d'
  ROLLSET_ALLOWED_SCOPES: join(managedScopes, ',')
  ROLLSET_ALLOWED_VAULTS: join(vaultUrls, ',')
  ROLLSET_ALLOWED_URLS: join(allowedUrls, ',')
  ROLLSET_ALLOWED_COMMAND_SCOPES: join(commandScopes, ',')
  ROLLSET_ALLOWED_ACTIONS: allowDelete ? '*' : ''
}

module app 'modules/app.bicep' = {
  name: 'rollset-app'
  params: {
    name: name
    location: location
    identityName: identity.name
    storageName: appStorage.outputs.name
    packageUrl: appStorage.outputs.containerUrl
    insightsName: monitoring.outputs.insightsName
    serviceBusHost: queues.outputs.host
    clientId: clientId
    allowedClients: allowedClients
    alwaysReady: alwaysReady
    settings: union(settings, extraSettings)
  }
}

var fleetActions = concat(
  actions.roll,
  actions.use,
  actions.probes,
  actions.observe,
  actions.doctor,
  allowDelete ? actions.delete : [],
  vmGroups ? actions.groups : []
)
var sharedActions = concat(actions.use, actions.probes)

// Run Command is a role of its own, so that it reaches only `commandScopes`, and can be taken away alone.
var grants = concat(
  map(managedScopes, scope => { scope: scope, role: 'fleet', actions: fleetActions }),
  map(union(sharedScopes, galleryGroups), scope => { scope: scope, role: 'shared', actions: sharedActions }),
  map(commandScopes, scope => { scope: scope, role: 'commands', actions: actions.commands })
)

module groupGrants 'modules/grant-group.bicep' = [
  for grant in filter(grants, grant => length(split(grant.scope, '/')) > 3): {
    name: 'rollset-${grant.role}-${hash}'
    scope: resourceGroup(split(grant.scope, '/')[2], split(grant.scope, '/')[4])
    params: { role: '${name} ${grant.role}', actions: grant.actions, principalId: identity.properties.principalId }
  }
]

module subscriptionGrants 'modules/grant-subscription.bicep' = [
  for grant in filter(grants, grant => length(split(grant.scope, '/')) <= 3): {
    // Such a deployment outlives the group, and its name stays bound to the group's region.
    name: 'rollset-${grant.role}-${uniqueString(hash, resourceGroup().location)}'
    scope: subscription(split(grant.scope, '/')[2])
    params: { role: '${name} ${grant.role}', actions: grant.actions, principalId: identity.properties.principalId }
  }
]

module vaultGrants 'modules/grant-vault.bicep' = [
  for id in allowedVaults: {
    name: 'rollset-vault-${uniqueString(hash, id)}'
    scope: resourceGroup(split(id, '/')[2], split(id, '/')[4])
    params: { name: last(split(id, '/')), principalId: identity.properties.principalId }
  }
]

output appName string = name
output appId string = app.outputs.id

@description('For ROLLSET_SERVER.')
output server string = app.outputs.url

@description('For ROLLSET_SERVER_AUDIENCE.')
output audience string = 'api://${clientId}'

@description('The parameter of events.bicep.')
output events object = {
  name: name
  galleryGroups: galleryGroups
  appId: app.outputs.id
  deadLetterAccountId: eventStorage.outputs.id
  deadLetterContainer: eventStorage.outputs.container
  actionGroupId: monitoring.outputs.actionGroupId
}
