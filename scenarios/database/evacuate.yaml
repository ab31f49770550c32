# yaml-language-server: $schema=../schema.json
about: A PostgreSQL StatefulSet under load is evacuated with every acknowledged commit. Its node is then removed, and nothing is left behind.
tags: [database, move, slow]
nodes: { a: {}, b: {} }
images: [postgres]
anchors:
  - &owner { runAsUser: 999, runAsGroup: 999 }
  - &more-commits |
    goal=$(($(wc -l </tmp/acknowledged) + 50))
    while [ "$(wc -l </tmp/acknowledged)" -lt $goal ]; do
      pidof pgbench >/dev/null || { cat /tmp/log; exit 1; }
      sleep 0.5
    done
steps:
  # Clean-up takes this patch back, and with it the cordon.
  - patch: { node: a, merge: { spec: { unschedulable: null } } }
  - claim: { name: data-db-0, size: 256Mi, node: a }
  - apply:
      apiVersion: apps/v1
      kind: StatefulSet
      metadata: { name: db }
      spec:
        selector: { matchLabels: { app: db } }
        volumeClaimTemplates:
          - metadata: { name: data }
            spec: { accessModes: [ReadWriteOnce], storageClassName: local, resources: { requests: { storage: 256Mi } } }
        template:
          metadata: { labels: { app: db } }
          spec:
            # The lab has no DNS, so the client goes by the node's address.
            hostNetwork: true
            # PostgreSQL waits for its clients at SIGTERM, so it is killed in the middle of its work.
            terminationGracePeriodSeconds: 3
            securityContext: *owner
            containers:
              - name: main
                image: $(IMAGE_postgres)
                env: [{ name: PGUSER, value: postgres }, { name: PGDATA, value: /data/postgres }]
                volumeMounts: [{ name: data, mountPath: /data }]
                command:
                  - sh
                  - -ec
                  - |
                    if [ ! -d "$PGDATA" ]; then
                      initdb --auth trust --data-checksums --no-locale --wal-segsize 4
                      echo 'host all all all trust' >>"$PGDATA/pg_hba.conf"
                    fi
                    exec postgres -c 'listen_addresses=*' -c checkpoint_timeout=30s
  # The client's list of commits is on the other node, and outside the volume.
  - apply:
      apiVersion: v1
      kind: Pod
      metadata: { name: client }
      spec:
        nodeName: $(NODE_b)
        terminationGracePeriodSeconds: 1
        securityContext: *owner
        containers:
          - name: main
            image: $(IMAGE_postgres)
            env: [{ name: PGUSER, value: postgres }]
            command: [sh, -c, sleep 2147483647 & wait]
  - expect-output: { pod: db-0, run: pg_isready, within: 5m }
  - expect-pod: { name: db-0, node: a }
  - exec:
      pod: db-0
      run: |
        pgbench --initialize --init-steps dtGp --quiet
        psql -c 'CREATE TABLE ledger (token bigint PRIMARY KEY, delta int)' -c CHECKPOINT
  - exec:
      pod: client
      run: |
        cat >/tmp/transfer <<'SQL'
        \set account random(1, 100000)
        \set delta random(-5000, 5000)
        \set token random(1, 9000000000000000000)
        BEGIN;
        UPDATE pgbench_accounts SET abalance = abalance + :delta WHERE aid = :account;
        INSERT INTO ledger VALUES (:token, :delta);
        COMMIT;
        \shell echo :token >>/tmp/acknowledged
        SQL
        : >/tmp/acknowledged
        pgbench --host "$ADDRESS_a" --no-vacuum --client 4 --rate 10 --time 3600 --file /tmp/transfer >/tmp/log 2>&1 &
  - exec: { pod: client, run: *more-commits }

  - croft:
      args: [evacuate, $(NODE_a), --evict, --keep, 0s, --yes]
      contains: [evicted pod db-0, holds nothing that a claim needs]
  - expect-pod: { name: db-0, ready: true, node: b, within: 3m }
  - expect-output: { pod: db-0, run: pg_isready, within: 5m }
  - exec: { pod: db-0, run: pg_amcheck --install-missing --heapallindexed }
  # The load went on until the eviction ended it.
  - exec: { pod: client, run: "grep -q aborted /tmp/log" }
  - exec:
      pod: client
      run: |
        psql --host "$ADDRESS_b" --quiet --tuples-only --no-align --set ON_ERROR_STOP=1 <<SQL
        CREATE TEMPORARY TABLE acknowledged (token bigint);
        \copy acknowledged FROM /tmp/acknowledged
        SELECT 'enough commits ' || (count(*) > 50) FROM acknowledged;
        SELECT 'lost ' || count(*) FROM acknowledged LEFT JOIN ledger USING (token) WHERE delta IS NULL;
        SELECT 'unbalanced by ' || (SELECT sum(abalance) FROM pgbench_accounts) - (SELECT sum(delta) FROM ledger);
        SQL
      output: |
        enough commits true
        lost 0
        unbalanced by 0

  - expect-pool: { node: a, volumes: 0, within: 0 }
  - delete-node: { node: a }
  - expect-croft: { args: [doctor], within: 3m }
  - expect-objects: { kind: PersistentVolume, matches: { spec: { claimRef: { name: data-db-0 } } }, count: 1 }
  - expect-objects:
      kind: CSIStorageCapacity
      namespace: croft
      matches: { nodeTopology: { matchLabels: { topology.croft.local/node: $(NODE_a) } } }
      count: 0
      within: 3m
  - expect-pod: { name: db-0, ready: true, restarts: 0 }
