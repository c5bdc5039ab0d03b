package android.content.res

import java.io.Closeable
import java.io.File
import java.io.FileDescriptor
import java.io.FileInputStream

class AssetFileDescriptor(private val apk: FileInputStream, val startOffset: Long, val length: Long) : Closeable {
    val fileDescriptor: FileDescriptor get() = apk.fd

    override fun close() = apk.close()
}

/** A fake of Android's class for a desktop JVM. As in an APK, the asset is at a non-zero offset in a larger file. */
class AssetManager {
    fun openFd(name: String): AssetFileDescriptor {
        val padding = ByteArray(1004)
        val apk = File.createTempFile("padtf", ".apk").apply { deleteOnExit() }
        apk.writeBytes(padding + File(name).readBytes() + padding)
        return AssetFileDescriptor(apk.inputStream(), padding.size.toLong(), File(name).length())
    }
}
