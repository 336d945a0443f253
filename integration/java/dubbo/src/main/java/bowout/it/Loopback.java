package bowout.it;

import java.lang.invoke.MethodHandles;
import javassist.ClassPool;
import javassist.CtClass;
import org.apache.dubbo.common.utils.Assert;

/**
 * Keeps Dubbo on a loopback address. None of its settings can: given one, it registers and dials
 * the host's outward address instead, and listens on all of them.
 */
final class Loopback {
  /** Makes Dubbo take ip for an ordinary address, and for this host's. It must run first. */
  static void pin(String ip) throws Exception {
    CtClass net = ClassPool.getDefault().get("org.apache.dubbo.common.utils.NetUtils");
    net.getDeclaredMethod("isInvalidLocalHost")
        .insertBefore("if ($1 != null && $1.startsWith(\"127.\")) return false;");
    net.getDeclaredMethod("getLocalAddress")
        .setBody("return java.net.InetAddress.getByName(\"" + ip + "\");");
    for (var method : net.getDeclaredMethods("getLocalAddressV6")) {
      method.setBody("return null;");
    }
    MethodHandles.privateLookupIn(Assert.class, MethodHandles.lookup()).defineClass(net.toBytecode());
    System.setProperty("com.alibaba.nacos.client.local.ip", ip);
  }
}
