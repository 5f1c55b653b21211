terraform {
  required_providers {
    azurerm = { source = "registry.terraform.io/hashicorp/azurerm" }
  }
}

variable "simulator" { type = string }
variable "subnet" { type = string }
variable "image" { type = string }
variable "instances" { default = 3 }
variable "overprovision" { default = true }
variable "zones" {
  type    = list(string)
  default = null
}

provider "azurerm" {
  features {}
  metadata_host                   = var.simulator
  resource_provider_registrations = "none"
  use_cli                         = false
  use_msi                         = false
  use_oidc                        = false
  subscription_id                 = "00000000-0000-0000-0000-000000000001"
  tenant_id                       = "00000000-0000-0000-0000-0000000000aa"
  client_id                       = "00000000-0000-0000-0000-0000000000bb"
  client_secret                   = "anything"
}

resource "azurerm_linux_virtual_machine_scale_set" "web" {
  name                            = "web"
  resource_group_name             = "prod"
  location                        = "West Europe"
  sku                             = "Standard_D2s_v5"
  instances                       = var.instances
  overprovision                   = var.overprovision
  zones                           = var.zones
  admin_username                  = "azureuser"
  admin_password                  = "Supplied-Passw0rd"
  disable_password_authentication = false
  custom_data                     = base64encode("supplied")
  source_image_id                 = var.image
  tags                            = { team = "blue" }

  os_disk {
    caching              = "ReadWrite"
    storage_account_type = "Premium_LRS"
  }

  network_interface {
    name    = "nic"
    primary = true

    ip_configuration {
      name      = "ip"
      primary   = true
      subnet_id = var.subnet
    }
  }

  extension {
    name                 = "health"
    publisher            = "Microsoft.ManagedServices"
    type                 = "ApplicationHealthLinux"
    type_handler_version = "1.0"
    settings             = jsonencode({ protocol = "http", port = 80, requestPath = "/health" })
  }
}
