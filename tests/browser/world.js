// The built binary, as `simulate` and as `serve`, with nothing of the user's own set-up.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

const BINARY =
  process.env.ROLLSET_BINARY ?? fileURLToPath(new URL("../../target/debug/rollset", import.meta.url));
const SUBSCRIPTION = "00000000-0000-0000-0000-000000000001";
const GROUP = `/subscriptions/${SUBSCRIPTION}/resourceGroups/prod/providers`;

const SUBNET = `${GROUP}/Microsoft.Network/virtualNetworks/net/subnets/web`;
const PASSWORD = "First-Passw0rd";

/** @param {string} name */
export const idOf = (name) => `${GROUP}/Microsoft.Compute/virtualMachineScaleSets/${name}`;

/** @type {(name: string, version: string) => string} */
export const imageOf = (name, version) =>
  `${GROUP}/Microsoft.Compute/galleries/g/images/${name}/versions/${version}`;

/**
 * A request for a set of six that reports its health, on an image of its own name.
 * @param {string} name
 * @param {string} version
 * @param {{ spec?: object, [key: string]: unknown }} [more]
 */
export const request = (name, version, more = {}) => ({
  type: "azurerm_linux_virtual_machine_scale_set",
  subscription_id: SUBSCRIPTION,
  rollout: { max_unavailable: 2, require_approval: true },
  ...more,
  spec: {
    name,
    resource_group_name: "prod",
    location: "westeurope",
    zones: ["1", "2", "3"],
    sku: "Standard_D2s_v5",
    instances: 6,
    admin_username: "azureuser",
    admin_password: PASSWORD,
    disable_password_authentication: false,
    source_image_id: imageOf(name, version),
    os_disk: { caching: "ReadWrite", storage_account_type: "Premium_LRS" },
    network_interface: [
      {
        name: "nic",
        primary: true,
        ip_configuration: [
          {
            name: "ip",
            primary: true,
            subnet_id: SUBNET,
          },
        ],
      },
    ],
    extension: [
      {
        name: "health",
        publisher: "Microsoft.ManagedServices",
        type: "ApplicationHealthLinux",
        type_handler_version: "1.0",
        settings: { protocol: "tcp", port: 80 },
      },
    ],
    ...more.spec,
  },
});

/**
 * A request for a group of two plain VMs.
 * @param {string} name
 */
export const groupRequest = (name) => ({
  type: "virtual_machine_group",
  subscription_id: SUBSCRIPTION,
  spec: {
    vm_hostname: name,
    resource_group_name: "prod",
    location: "westeurope",
    nb_instances: 2,
    vm_os_simple: "WindowsServer",
    admin_password: PASSWORD,
    vnet_subnet_id: SUBNET,
  },
});

/**
 * Starts a command that runs until it is stopped, and waits for it to say that it is ready.
 * @param {string[]} args
 * @param {RegExp} ready its first group is given back as `said`
 * @param {Record<string, string>} [env]
 */
export async function start(args, ready, env = {}) {
  const child = spawn(BINARY, args, { env, stdio: ["ignore", "pipe", "pipe"] });
  const exit = once(child, "exit");
  let output = "";
  /** @type {string} */
  const said = await new Promise((resolve, reject) => {
    const hear = (/** @type {Buffer} */ chunk) => {
      const found = ready.exec((output += chunk))?.[1];
      if (found) resolve(found);
    };
    [child.stdout, child.stderr].forEach((stream) => stream.on("data", hear));
    exit.then(() => reject(new Error(`rollset ${args.join(" ")} ended:\n${output}`)), reject);
  });
  /** @returns {Promise<number | null>} its exit code */
  const stop = async () => {
    child.kill();
    return (await exit)[0];
  };
  return { said, stop };
}

/** How `serve` and `demo --serve` give the page's address, with its token. */
export const ADDRESS = /Dashboard: (\S+)\n/;

/** @param {Record<string, string>} [settings] */
export async function startWorld(settings = {}) {
  const folder = await mkdtemp(join(tmpdir(), "rollset-"));
  const azure = await start(["simulate", "--json"], /(\{[^}]*\})/);
  const env = {
    ...JSON.parse(azure.said),
    ROLLSET_STATE_DIR: folder,
    ROLLSET_TOKEN: crypto.randomUUID(),
    ...settings,
  };
  const simulator = `${env.ROLLSET_ARM_ENDPOINT}/simulator`;
  let server = await start(["serve", "--port", "0"], ADDRESS, env);
  const address = server.said.replace("$ROLLSET_TOKEN", env.ROLLSET_TOKEN);

  /**
   * @param {string[]} args
   * @param {object} [input]
   */
  async function rollset(args, input) {
    const running = promisify(execFile)(BINARY, [...args, "--json"], { env });
    running.child.stdin?.end(JSON.stringify(input));
    // A run that halts or holds is no error here.
    const printed = await running.catch((error) =>
      error.stdout?.includes('"run"') ? error : Promise.reject(error),
    );
    return JSON.parse(printed.stdout);
  }

  return {
    address,
    rollset,
    /** @param {object} requests creates sets, and waits for them */
    create: (requests) => rollset(["apply", "-"], requests),
    /** @param {object} requests starts runs, and leaves them to the server */
    begin: (requests) => rollset(["apply", "-", "--no-wait"], requests),

    /** @param {object} intervention */
    async intervene(intervention) {
      const headers = { "Content-Type": "application/json" };
      const response = await fetch(`${simulator}/interventions`, {
        method: "POST",
        headers,
        body: JSON.stringify(intervention),
      });
      assert.ok(response.ok, await response.text());
    },

    /**
     * How many instances really run each version, by the simulator's ground truth.
     * @param {string} name
     */
    async versions(name) {
      const instances = await this.instances(name);
      /** @type {Record<string, number>} */
      const counts = {};
      for (const { exact_version } of instances) counts[exact_version] = (counts[exact_version] ?? 0) + 1;
      return counts;
    },

    /**
     * @param {string} name
     * @returns {Promise<{ instance_id: string, serving: boolean, exact_version: string }[]>}
     */
    instances: async (name) => (await (await fetch(`${simulator}/truth${idOf(name)}`)).json()).instances,

    /** @param {object} fault */
    async spoil(fault) {
      const headers = { "Content-Type": "application/json" };
      const response = await fetch(`${simulator}/faults`, {
        method: "POST",
        headers,
        body: JSON.stringify(fault),
      });
      assert.ok(response.ok, await response.text());
    },

    /** @param {string} name of a set that somebody else then deletes */
    async deleteSet(name) {
      const resource = new URLSearchParams({
        "api-version": "2019-08-01",
        resource: env.ROLLSET_ARM_ENDPOINT,
      });
      const identity = { headers: { "X-IDENTITY-HEADER": env.IDENTITY_HEADER } };
      const { access_token } = await (await fetch(`${env.IDENTITY_ENDPOINT}?${resource}`, identity)).json();
      const url = `${env.ROLLSET_ARM_ENDPOINT}${idOf(name)}?api-version=2025-04-01`;
      assert.ok(
        (await fetch(url, { method: "DELETE", headers: { Authorization: `Bearer ${access_token}` } })).ok,
      );
    },

    /** Disarms the faults that are left. */
    mend: () => fetch(`${simulator}/faults`, { method: "DELETE" }),

    /** A second server on the same store, which believes the headers that App Service would send. */
    async behindSignIn() {
      const platform = { FUNCTIONS_CUSTOMHANDLER_PORT: "0", WEBSITE_AUTH_ENABLED: "true" };
      const { said, stop } = await start(["serve"], /listening on (127[\d.:]+)\D/, { ...env, ...platform });
      return { address: `http://${said}/`, stop };
    },

    /**
     * @param {() => Promise<void>} meanwhile
     * @param {string} [token] a new one for the server that comes back
     */
    async withoutServer(meanwhile, token) {
      await server.stop();
      env.ROLLSET_TOKEN = token ?? env.ROLLSET_TOKEN;
      await meanwhile().finally(
        async () => (server = await start(["serve", "--port", new URL(address).port], ADDRESS, env)),
      );
    },

    async stop() {
      await server.stop();
      await azure.stop();
      await rm(folder, { recursive: true });
    },
  };
}
