// agentUpgrade would ask the network for security advisories during the build.
export default { experimental: { agentUpgrade: false, cpus: 1 } };
