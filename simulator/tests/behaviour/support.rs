//! A client of the core on virtual time, and the bodies that it sends.

use serde_json::{Value, json};

pub const GROUP: &str = "/subscriptions/s1/resourceGroups/prod";
pub const SET: &str =
    "/subscriptions/s1/resourceGroups/prod/providers/Microsoft.Compute/virtualMachineScaleSets/web";

pub fn uniform(capacity: usize) -> Value {
    json!({
        "location": "West Europe",
        "sku": { "name": "Standard_D2s_v5", "capacity": capacity },
        "properties": {
            "overprovision": false,
            "virtualMachineProfile": {
                "osProfile": {
                    "computerNamePrefix": "web",
                    "adminUsername": "azureuser",
                    "adminPassword": "first-password",
                    "customData": "b25l",
                },
                "storageProfile": {
                    "imageReference": { "publisher": "Contoso", "offer": "web", "sku": "lts", "version": "1.0.0" },
                },
                "networkProfile": { "networkInterfaceConfigurations": [{
                    "name": "nic",
                    "properties": { "ipConfigurations": [{
                        "name": "ip",
                        "properties": { "subnet": {
                            "id": format!("{GROUP}/providers/Microsoft.Network/virtualNetworks/net/subnets/web"),
                        } },
                    }] },
                }] },
            },
        },
    })
}
