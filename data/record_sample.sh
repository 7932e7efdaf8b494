#!/usr/bin/env bash
# Records the bundled sample: ten real programs, each talking to its real server.
#
# Run as root on Debian, with: tcpdump ethtool iproute2 openssl nginx-light curl nghttp2-client
# ngtcp2-client ngtcp2-server openssh-server git rsync postgresql redis-server mosquitto
# mosquitto-clients. Everything runs in new network and process namespaces, so no packet leaves
# loopback and no server outlives the script.
set -euo pipefail
if [ -z "${IN_NAMESPACE:-}" ]; then
  exec env IN_NAMESPACE=1 unshare --net --pid --fork --kill-child bash "$0" "$@"
fi

CAPTURES=4 FLOWS=8 SNAP_LENGTH=1300
sample=$(cd "$(dirname "$0")/.." && pwd)/trafficfsl/sample
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work" && cd "$work"
export PATH=$PATH:/usr/sbin:$(echo /usr/lib/postgresql/*/bin)
ip link set lo mtu 1500 up
ethtool -K lo tso off gso off gro off tx-udp-segmentation off >/dev/null 2>&1

between() { echo $(($1 + RANDOM % ($2 - $1))); }
text() { head -c "$1" /dev/urandom | base64 -w0 | head -c "$1"; }
page() { echo "page$(between 0 40)"; }

start_servers() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem \
    -out cert.pem -subj /CN=localhost -addext subjectAltName=DNS:localhost 2>/dev/null
  chmod 644 key.pem
  mkdir www && for n in $(seq 0 39); do text "$(between 50 3000)" >"www/page$n"; done

  cat >nginx.conf <<END
pid $work/nginx.pid; error_log $work/nginx.log; events {}
http { access_log off; ssl_certificate $work/cert.pem; ssl_certificate_key $work/key.pem;
  server { listen 127.0.0.1:443 ssl http2; ssl_protocols TLSv1.2 TLSv1.3; root $work/www; } }
END
  nginx -c "$work/nginx.conf"
  gtlsserver -q -d www 127.0.0.1 443 key.pem cert.pem >/dev/null 2>&1 &

  ssh-keygen -qt ed25519 -N '' -C '' -f host_key && ssh-keygen -qt ed25519 -N '' -C '' -f user_key
  mkdir -p /run/sshd
  /usr/sbin/sshd -f /dev/null -h "$work/host_key" -o ListenAddress=127.0.0.1 -o PidFile=none \
    -o "AuthorizedKeysFile=$work/user_key.pub" -o StrictModes=no -o "Subsystem=sftp internal-sftp"
  printf '%s\n' "IdentityFile $work/user_key" "UserKnownHostsFile $work/known_hosts" \
    "StrictHostKeyChecking accept-new" "LogLevel ERROR" "KexAlgorithms curve25519-sha256" >ssh_config

  git init -q -b main repository
  install -d -o postgres database && install -o postgres -m 600 key.pem database.key
  runuser -u postgres -- "$(command -v initdb)" -A trust database >/dev/null
  runuser -u postgres -- "$(command -v postgres)" -D database -h 127.0.0.1 -k '' -c ssl=on \
    -c "ssl_cert_file=$work/cert.pem" -c "ssl_key_file=$work/database.key" 2>/dev/null &
  redis-server --bind 127.0.0.1 --port 0 --tls-port 6379 --tls-cert-file cert.pem \
    --tls-key-file key.pem --tls-auth-clients no --save '' >/dev/null &
  printf '%s\n' "listener 8883 127.0.0.1" "certfile $work/cert.pem" "keyfile $work/key.pem" \
    "allow_anonymous true" >mosquitto.conf
  mosquitto -c mosquitto.conf 2>/dev/null &
  sleep 4
}

# Each of these makes one connection.
run_https() { curl -s --noproxy '*' --http1.1 --cacert cert.pem "https://localhost/$(page)"; }
run_http2() { nghttp "https://localhost/$(page)" "https://localhost/$(page)"; }
run_quic() { gtlsclient -q --exit-on-all-streams-close 127.0.0.1 443 "https://localhost/$(page)"; }
run_ssh() { ssh -F ssh_config localhost "head -c $(between 20 900) $work/www/$(page)"; }
run_sftp() { sftp -F ssh_config "localhost:$work/www/$(page)" fetched; }
run_rsync() { rsync -I -W -e "ssh -F ssh_config" "localhost:$work/www/$(page)" fetched; }
run_git() {
  cp "www/$(page)" repository/file && git -C repository add file
  git -C repository -c user.name=sample -c user.email=sample@example.com commit -qm edit --allow-empty
  rm -rf clone
  GIT_SSH_COMMAND="ssh -F $work/ssh_config" git clone -q --depth 1 "localhost:$work/repository" clone
}
run_postgresql() {
  psql "host=localhost user=postgres sslmode=require gssencmode=disable" \
    -c "select n, md5(n::text) from generate_series(1, $(between 1 40)) n"
}
run_redis() {
  redis-cli --tls --cacert cert.pem --sni localhost -r "$(between 1 5)" \
    set key "$(text "$(between 5 500)")" get
}
run_mqtt() {
  mosquitto_pub -h localhost -p 8883 --cafile cert.pem -q "$(between 0 3)" \
    -t "sensors/$(page)" -m "$(text "$(between 5 400)")"
}

start_servers
rm -rf "$sample"
for program in https http2 quic ssh sftp rsync git postgresql redis mqtt; do
  mkdir -p "$sample/$program"
  for capture in $(seq $CAPTURES); do
    tcpdump -i lo -Z root -s $SNAP_LENGTH --immediate-mode -B 16384 -w capture.pcap ip 2>/dev/null &
    recorder=$!
    sleep 0.5
    for _ in $(seq $FLOWS); do "run_$program" >/dev/null 2>>errors || cat errors; done
    sleep 0.3
    kill $recorder && wait $recorder || true
    gzip -9n <capture.pcap >"$sample/$program/$program-$capture.pcap.gz"
  done
done
du -sb "$sample"
