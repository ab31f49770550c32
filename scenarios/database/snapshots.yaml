# yaml-language-server: $schema=../schema.json
about: PostgreSQL under pgbench, on a directory, is snapshotted ten times. Each restore starts, passes pg_amcheck, and holds every commit acknowledged before.
tags: [database, snapshot, slow]
images: [postgres]
anchors:
  - &pod
    terminationGracePeriodSeconds: 1
    securityContext: { runAsUser: 999, runAsGroup: 999 }
  - &container
    name: main
    image: $(IMAGE_postgres)
    env: [{ name: PGUSER, value: postgres }]
  # Waits for 20 more commits, and then keeps the list of all that have been acknowledged. That
  # list is part of the next snapshot.
  - &note-commits
    pod: db
    run: |
      goal=$(($(wc -l </tmp/acknowledged) + 20))
      while [ "$(wc -l </tmp/acknowledged)" -lt $goal ]; do
        pidof pgbench >/dev/null || { cat /tmp/log; exit 1; }
        sleep 0.5
      done
      head -n "$(wc -l </tmp/acknowledged)" /tmp/acknowledged >/data/acknowledged
  # An emulated node writes back slowly.
  - &of-data { claim: data, parameters: { maxPause: 1m } }
  - &check |
    export PGDATA=/restored/$1/postgres
    rm "$PGDATA/postmaster.pid"
    postgres -c listen_addresses= -c fsync=off >/tmp/log 2>&1 &
    until pg_isready --quiet; do kill -0 $! || { cat /tmp/log; exit 1; }; sleep 1; done
    grep -q 'automatic recovery in progress' /tmp/log
    pg_amcheck --install-missing --heapallindexed
    psql --quiet --tuples-only --no-align --set ON_ERROR_STOP=1 <<SQL
    CREATE TEMPORARY TABLE acknowledged (token bigint);
    \copy acknowledged FROM /restored/$1/acknowledged
    SELECT 'enough commits ' || (count(*) >= 20 * $1) FROM acknowledged;
    SELECT 'lost ' || count(*) FROM acknowledged LEFT JOIN ledger USING (token) WHERE delta IS NULL;
    SELECT 'unbalanced by ' || (SELECT sum(abalance) FROM pgbench_accounts) - (SELECT sum(delta) FROM ledger);
    SQL
    kill -QUIT $!
    wait $! || true
  - &sound
    pod: checker
    run: *check
    output: |
      enough commits true
      lost 0
      unbalanced by 0
steps:
  - claim: { name: data, size: 160Mi, node: a }
  - apply:
      apiVersion: v1
      kind: Pod
      metadata: { name: db }
      spec:
        <<: *pod
        volumes: [{ name: data, persistentVolumeClaim: { claimName: data } }]
        containers:
          - <<: *container
            volumeMounts: [{ name: data, mountPath: /data }]
            command:
              - sh
              - -ec
              - |
                initdb --auth trust --data-checksums --no-locale --wal-segsize 4 /data/postgres
                exec postgres -D /data/postgres -c listen_addresses= -c checkpoint_timeout=30s
  - expect-output: { pod: db, run: pg_isready, within: 5m }
  - exec:
      pod: db
      run: |
        pgbench --initialize --init-steps dtGp --quiet
        psql -c 'CREATE TABLE ledger (token bigint PRIMARY KEY, delta int)' -c CHECKPOINT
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
        pgbench --no-vacuum --client 4 --rate 10 --time 3600 --file /tmp/transfer >/tmp/log 2>&1 &

  - exec: *note-commits
  - snapshot: { <<: *of-data, name: s1 }
  - exec: *note-commits
  - snapshot: { <<: *of-data, name: s2 }
  - exec: *note-commits
  - snapshot: { <<: *of-data, name: s3 }
  - exec: *note-commits
  - snapshot: { <<: *of-data, name: s4 }
  - exec: *note-commits
  - snapshot: { <<: *of-data, name: s5 }
  - exec: *note-commits
  - snapshot: { <<: *of-data, name: s6 }
  - exec: *note-commits
  - snapshot: { <<: *of-data, name: s7 }
  - exec: *note-commits
  - snapshot: { <<: *of-data, name: s8 }
  - exec: *note-commits
  - snapshot: { <<: *of-data, name: s9 }
  - exec: *note-commits
  - snapshot: { <<: *of-data, name: s10 }
  - exec: { pod: db, run: "killall pgbench && ! grep -i -e error -e abort /tmp/log" }
  - expect-pod: { name: db, ready: true, restarts: 0 }
  - delete: { pod: db }

  - claim: { name: r1, size: 160Mi, restore: s1 }
  - claim: { name: r2, size: 160Mi, restore: s2 }
  - claim: { name: r3, size: 160Mi, restore: s3 }
  - claim: { name: r4, size: 160Mi, restore: s4 }
  - claim: { name: r5, size: 160Mi, restore: s5 }
  - claim: { name: r6, size: 160Mi, restore: s6 }
  - claim: { name: r7, size: 160Mi, restore: s7 }
  - claim: { name: r8, size: 160Mi, restore: s8 }
  - claim: { name: r9, size: 160Mi, restore: s9 }
  - claim: { name: r10, size: 160Mi, restore: s10 }
  - apply:
      apiVersion: v1
      kind: Pod
      metadata: { name: checker }
      spec:
        <<: *pod
        volumes:
          - { name: r1, persistentVolumeClaim: { claimName: r1 } }
          - { name: r2, persistentVolumeClaim: { claimName: r2 } }
          - { name: r3, persistentVolumeClaim: { claimName: r3 } }
          - { name: r4, persistentVolumeClaim: { claimName: r4 } }
          - { name: r5, persistentVolumeClaim: { claimName: r5 } }
          - { name: r6, persistentVolumeClaim: { claimName: r6 } }
          - { name: r7, persistentVolumeClaim: { claimName: r7 } }
          - { name: r8, persistentVolumeClaim: { claimName: r8 } }
          - { name: r9, persistentVolumeClaim: { claimName: r9 } }
          - { name: r10, persistentVolumeClaim: { claimName: r10 } }
        containers:
          - <<: *container
            command: [sh, -c, sleep 2147483647 & wait]
            volumeMounts:
              - { name: r1, mountPath: /restored/1 }
              - { name: r2, mountPath: /restored/2 }
              - { name: r3, mountPath: /restored/3 }
              - { name: r4, mountPath: /restored/4 }
              - { name: r5, mountPath: /restored/5 }
              - { name: r6, mountPath: /restored/6 }
              - { name: r7, mountPath: /restored/7 }
              - { name: r8, mountPath: /restored/8 }
              - { name: r9, mountPath: /restored/9 }
              - { name: r10, mountPath: /restored/10 }
  - expect-pod: { name: checker, ready: true, within: 5m }
  - exec: { <<: *sound, args: ["1"] }
  - exec: { <<: *sound, args: ["2"] }
  - exec: { <<: *sound, args: ["3"] }
  - exec: { <<: *sound, args: ["4"] }
  - exec: { <<: *sound, args: ["5"] }
  - exec: { <<: *sound, args: ["6"] }
  - exec: { <<: *sound, args: ["7"] }
  - exec: { <<: *sound, args: ["8"] }
  - exec: { <<: *sound, args: ["9"] }
  - exec: { <<: *sound, args: ["10"] }
