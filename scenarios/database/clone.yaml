# yaml-language-server: $schema=../schema.json
about: The clone of PostgreSQL's isolated volume, taken under load, starts beside it and is consistent.
tags: [database, clone, isolated, slow]
images: [postgres]
anchors:
  - &server
    terminationGracePeriodSeconds: 1
    securityContext: { runAsUser: 999, runAsGroup: 999 }
    containers:
      - name: main
        image: $(IMAGE_postgres)
        env: [{ name: PGDATA, value: /data/postgres }, { name: PGUSER, value: postgres }]
        volumeMounts: [{ name: data, mountPath: /data }]
        command:
          - sh
          - -ec
          - |
            [ -e $PGDATA ] || initdb --auth trust --data-checksums --no-locale
            exec postgres -c listen_addresses=
steps:
  - class: { name: isolated, parameters: { isolation: image } }
  - claim: { name: data, size: 400Mi, class: isolated, node: a }
  - apply:
      apiVersion: v1
      kind: Pod
      metadata: { name: db }
      spec: { <<: *server, volumes: [{ name: data, persistentVolumeClaim: { claimName: data } }] }
  - expect-output: { pod: db, run: pg_isready, within: 5m }
  - exec:
      pod: db
      run: |
        pgbench --initialize --init-steps dtGp --quiet
        pgbench --no-vacuum --client 2 --rate 10 --time 3600 >/tmp/log 2>&1 &
  - expect-output: { pod: db, run: psql -Atc 'SELECT count(*) >= 20 FROM pgbench_history', output: t }

  - claim: { name: copy, size: 400Mi, class: isolated, from: data }
  - expect-claim: { name: copy, phase: Bound }
  - exec: { pod: db, run: killall pgbench && ! grep -i -e error -e abort /tmp/log }
  - apply:
      apiVersion: v1
      kind: Pod
      metadata: { name: twin }
      spec: { <<: *server, volumes: [{ name: data, persistentVolumeClaim: { claimName: copy } }] }
  - expect-output: { pod: twin, run: pg_isready, within: 5m }
  # Each page that is read has its checksum checked.
  - exec:
      pod: twin
      run: |
        psql --quiet --tuples-only --no-align --set ON_ERROR_STOP=1 <<'SQL'
        SELECT 'accounts ' || count(*) FROM pgbench_accounts;
        SELECT 'commits kept ' || (count(*) >= 20) FROM pgbench_history;
        SELECT 'different totals ' || count(DISTINCT total) FROM (
          SELECT sum(abalance) AS total FROM pgbench_accounts UNION ALL SELECT sum(tbalance) FROM pgbench_tellers
          UNION ALL SELECT sum(bbalance) FROM pgbench_branches UNION ALL SELECT sum(delta) FROM pgbench_history) totals;
        SQL
      output: |
        accounts 100000
        commits kept true
        different totals 1
  - exec: { pod: twin, run: pgbench --no-vacuum --transactions 10 }
  - expect-pod: { name: db, ready: true, restarts: 0 }
