package servers

import (
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"strings"

	goredis "github.com/redis/go-redis/v9"
)

// Redis is a server that speaks Redis's protocol.
type Redis struct {
	*Process
	Port int

	t       Owner
	program string
	config  string
	client  *goredis.Client
}

// NewRedis prepares a redis-server, or a program like it, without starting it.
func NewRedis(t Owner, program string, lines ...string) *Redis {
	t.Helper()
	r, dir := &Redis{t: t, program: Need(t, program), Port: Port()}, Dir(t)
	settings := fmt.Sprintf("port %d\nbind 127.0.0.1\ndir %s\n", r.Port, dir)
	if strings.Contains(program, "-server") {
		settings += "save \"\"\nrepl-diskless-sync-delay 0\n"
	}
	r.config = Write(t, dir, "redis.conf", settings+strings.Join(lines, "\n")+"\n")
	r.client = goredis.NewClient(&goredis.Options{Addr: r.Address()})
	t.Cleanup(func() { _ = r.client.Close() })
	return r
}

// StartRedis starts a redis-server with these lines in its config.
func StartRedis(t Owner, lines ...string) *Redis {
	t.Helper()
	return NewRedis(t, "redis-server", lines...).Start()
}

// Start starts the server, or starts it again after Kill.
func (r *Redis) Start() *Redis {
	r.t.Helper()
	args := []string{r.config}
	if strings.HasSuffix(r.program, "kvrocks") {
		args = []string{"-c", r.config}
	}
	r.Process = Start(r.t, exec.Command(r.program, args...)).Await(r.t, "tcp", r.Address())
	return r
}

// Address is the host and port.
func (r *Redis) Address() string { return Loopback(r.Port) }

// URL is what `store redis` takes.
func (r *Redis) URL() string { return "redis://" + r.Address() }

// Do runs a command.
func (r *Redis) Do(args ...any) *goredis.Cmd {
	r.t.Helper()
	cmd := r.client.Do(context.Background(), args...)
	Must(r.t, cmd.Err())
	return cmd
}

// Says reports whether a command's reply has this text.
func (r *Redis) Says(text string, args ...any) bool {
	return strings.Contains(fmt.Sprint(r.Do(args...).Val()), text)
}

// StartSentinels starts a master, a replica and three Sentinels.
func StartSentinels(t Owner) (url string, master, replica *Redis) {
	t.Helper()
	Need(t, "redis-sentinel")
	master = StartRedis(t)
	replica = StartRedis(t, fmt.Sprintf("replicaof 127.0.0.1 %d", master.Port))
	Until(t, "the replica is in step", func() bool { return replica.Says("master_link_status:up", "INFO", "replication") })
	var sentinels []*Redis
	for range 3 {
		sentinels = append(sentinels, NewRedis(t, "redis-sentinel",
			fmt.Sprintf("sentinel monitor cache 127.0.0.1 %d 2", master.Port),
			"sentinel down-after-milliseconds cache 500", "sentinel failover-timeout cache 2000").Start())
	}
	for _, s := range sentinels {
		Until(t, "the Sentinels know each other", func() bool { return s.Says("slaves=1,sentinels=3", "INFO", "sentinel") })
	}
	url = fmt.Sprintf("redis+sentinel://%s?master_name=cache&addr=%s&addr=%s", sentinels[0].Address(), sentinels[1].Address(), sentinels[2].Address())
	return url, master, replica
}

// StartLoneCluster starts a cluster of one master, with these lines in its config.
func StartLoneCluster(t Owner, program string, lines ...string) *Redis {
	t.Helper()
	lines = append(lines, "cluster-enabled yes", "cluster-announce-ip 127.0.0.1")
	r := NewRedis(t, program, lines...)
	for !hasBusPort(r.Port) {
		r = NewRedis(t, program, lines...)
	}
	r.Start()
	slots := []any{"CLUSTER", "ADDSLOTS"}
	for slot := range 16384 {
		slots = append(slots, slot)
	}
	r.Do(slots...)
	Until(t, "the cluster is up", func() bool { return r.Says("cluster_state:ok", "CLUSTER", "INFO") })
	return r
}

// hasBusPort reports whether a cluster node can have the port 10,000 above its own,
// which Redis 6.2 cannot be told to change. Port's range is the one that stays free.
func hasBusPort(port int) bool { return port < 22_000 && Listeners(port+10_000) == 0 }

// StartCluster starts three masters, then a replica of each.
func StartCluster(t Owner) (url string, nodes []*Redis) {
	t.Helper()
	create := []string{"--cluster", "create"}
	for range 6 {
		node := StartRedis(t, "cluster-enabled yes", "cluster-node-timeout 1000", "cluster-port "+strconv.Itoa(Port()))
		nodes, create = append(nodes, node), append(create, node.Address())
	}
	output, err := exec.Command(Need(t, "redis-cli"), append(create, "--cluster-replicas", "1", "--cluster-yes")...).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	for _, node := range nodes {
		Until(t, "the cluster is up", func() bool {
			return node.Says("cluster_state:ok", "CLUSTER", "INFO") && !node.Says("master_link_status:down", "INFO", "replication")
		})
	}
	return fmt.Sprintf("redis+cluster://%s?addr=%s&addr=%s", nodes[0].Address(), nodes[1].Address(), nodes[2].Address()), nodes
}
