# yaml-language-server: $schema=../schema.json
about: PostgreSQL under pgbench keeps every acknowledged commit through an expansion, a rollout of the agent and a power cut.
tags: [database, crash, slow]
nodes: { a: {}, b: {} }
images: [postgres]
anchors:
  # pgbench is still running, and 20 more of its commits have been acknowledged.
  - &carries-on
    pod: client
    run: |
      goal=$(($(wc -l </tmp/acknowledged) + 20))
      while [ "$(wc -l </tmp/acknowledged)" -lt $goal ]; do
        pidof pgbench >/dev/null || { cat /tmp/log; exit 1; }
        sleep 0.5
      done
      ! grep -i -e error -e abort /tmp/log
  - &accepts-connections { pod: client, run: pg_isready, within: 5m }
steps:
  - claim: { name: data, size: 128Mi }
  - apply:
      apiVersion: v1
      kind: Pod
      metadata: { name: db }
      spec:
        nodeSelector: { kubernetes.io/hostname: $(NODE_a) }
        hostNetwork: true
        securityContext: { runAsUser: 999, runAsGroup: 999 }
        volumes: [{ name: data, persistentVolumeClaim: { claimName: data } }]
        containers:
          - name: main
            image: $(IMAGE_postgres)
            env: [{ name: PGDATA, value: /data/postgres }]
            volumeMounts: [{ name: data, mountPath: /data }]
            command:
              - sh
              - -ec
              - |
                if [ ! -e $PGDATA ]; then
                  initdb --auth trust --data-checksums --no-locale
                  echo 'host all all samenet trust' >>$PGDATA/pg_hba.conf
                  sync $PGDATA/pg_hba.conf
                fi
                exec postgres -c listen_addresses=$(ADDRESS_a)
  # The client is on the other node, so the power cut does not touch its list of acknowledgements.
  - apply:
      apiVersion: v1
      kind: Pod
      metadata: { name: client }
      spec:
        nodeSelector: { kubernetes.io/hostname: $(NODE_b) }
        hostNetwork: true
        terminationGracePeriodSeconds: 1
        containers:
          - name: main
            image: $(IMAGE_postgres)
            env: [{ name: PGHOST, value: $(ADDRESS_a) }, { name: PGUSER, value: postgres }]
            command: [sh, -c, sleep 2147483647 & wait]
  - expect-output: *accepts-connections
  - exec:
      pod: client
      run: |
        pgbench --initialize --init-steps dtGp --quiet
        psql -c 'CREATE TABLE ledger (token bigint PRIMARY KEY, delta int)'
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
        pgbench --no-vacuum --client 4 --rate 20 --time 3600 --file /tmp/transfer >/tmp/log 2>&1 &
  - exec: *carries-on

  - resize: { claim: data, size: 384Mi }
  - expect-claim: { name: data, capacity: 384Mi }
  - write: { claim: data, path: ballast, size: 128Mi }
  - exec: *carries-on

  # The chart replaces every agent's pod, as it does for a new container image. The binary stays the same.
  - install: { values: { podAnnotations: { release: next } } }
  - exec: *carries-on
  - expect-pod: { name: db, restarts: 0 }

  - power-cut: { node: a }
  - exec: { pod: client, run: killall pgbench }
  - power-on: { node: a }
  - expect-output: *accepts-connections
  - exec:
      pod: client
      run: |
        psql --quiet --tuples-only --no-align --set ON_ERROR_STOP=1 <<'SQL'
        CREATE TEMPORARY TABLE acknowledged (token bigint);
        \copy acknowledged FROM /tmp/acknowledged
        SELECT 'lost ' || count(*) FROM acknowledged LEFT JOIN ledger USING (token) WHERE delta IS NULL;
        SELECT 'unbalanced by ' || (SELECT sum(abalance) FROM pgbench_accounts) - (SELECT sum(delta) FROM ledger);
        SQL
      output: |
        lost 0
        unbalanced by 0
  - exec: { pod: client, run: wc -l /tmp/acknowledged && pgbench --no-vacuum --transactions 10 --file /tmp/transfer }
  - expect-quota: { claim: data, limit: 384Mi, used: { at-least: 160Mi } }
