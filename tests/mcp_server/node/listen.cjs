// server-everything would listen on every interface. This gives it the test's loopback socket instead.
const { Server } = require("node:net");
const listen = Server.prototype.listen;
Server.prototype.listen = function () {
  return listen.call(this, { fd: Number(process.env.LISTEN_FD) });
};
